// A reviewer's marks: kept in the browser's storage, and written out as a label file.

// All local files share one storage, so the page's path tells runs apart.
const STORAGE_KEY = `casekit marks ${location.pathname}`;
// By `markId`: { label: 1 or 0, random: whether the verdict was drawn at random }.
let marks = {};
let storageWorks = true;

// It names the trace by its content, so a mark holds in every arm, and in the next report of the run.
const markId = (row, step, aspect) => `${row.key} ${step} ${aspect}`;

function useStorage(action) {
  try {
    if (storageWorks) action();
  } catch {
    storageWorks = false;
  }
}

const loadMarks = () => useStorage(() => (marks = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? {}));

function changeMarks(change) {
  // Another tab may have added some.
  loadMarks();
  change();
  useStorage(() => localStorage.setItem(STORAGE_KEY, JSON.stringify(marks)));
}

// Each mark on one of these rows, once, with its row, step and aspect.
function marksOn(rows) {
  const byKey = new Map(rows.filter((row) => row.key).map((row) => [row.key, row]));
  return Object.entries(marks).flatMap(([id, mark]) => {
    const [, key, step, aspect] = id.match(/^(\S+) (\d+) (.*)$/);
    return byKey.has(key) ? [{ ...mark, row: byKey.get(key), step: Number(step), aspect }] : [];
  });
}

const embeddedMarks = () => marksOn(data.arms.flatMap((each) => each.rows));

// A line has all of a trace's steps, so that a judge sees what it saw in the curation, and its stored scores serve.
function labelFile() {
  const found = embeddedMarks();
  const aspects = [...new Set(found.map((mark) => mark.aspect))];
  const lines = [...new Set(found.map((mark) => mark.row))].map((row) => {
    const own = found.filter((mark) => mark.row === row);
    const steps = judged(row).map((step) => plain(step.text));
    const labels = Object.fromEntries(aspects.map((aspect) => [aspect, steps.map(() => null)]));
    for (const mark of own) labels[mark.aspect][mark.step] = mark.label;
    const drawn = own.filter((mark) => mark.random).map(({ aspect, step }) => ({ aspect, step }));
    const contexts = row.contexts?.map(plain);
    return JSON.stringify({ id: row.id, question: plain(row.question), steps, contexts, aspects, ...labels, drawn_at_random: drawn });
  });
  return `${lines.join("\n")}\n`;
}

function downloadLabels() {
  const link = make("a");
  link.href = URL.createObjectURL(new Blob([labelFile()], { type: "application/jsonl" }));
  link.download = "labels.jsonl";
  link.click();
}

loadMarks();
