"""`make test-gpu`: judging, generating, training and the memory estimates on a real GPU, with random weights."""

import gc
import os
from functools import cache

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.families import FAMILIES
from tests.support.shapes import config_of
from tests.support.tiny import tiny_tokenizer

LAYERS = int(os.environ.get("CASEKIT_GPU_LAYERS", 2))
"""With two, a GPU of 24 GB is enough."""
# The others take their chat template from the Hub.
OFFLINE_FAMILIES = [name for name, family in FAMILIES.items() if "/" not in family.template]


@pytest.fixture(scope="session", autouse=True)
def _has_a_gpu():
    assert torch.cuda.is_available(), "torch sees no GPU"


@pytest.fixture(autouse=True)
def _free_memory():
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """model(name) is the folder of a model with that one's widths and vocabulary, and few layers."""

    @cache
    def folder_of(name):
        torch.manual_seed(0)
        with torch.device("cuda"):
            built = AutoModelForCausalLM.from_config(config_of(name, num_hidden_layers=LAYERS))
        built.save_pretrained(folder := tmp_path_factory.mktemp("model"))
        tiny_tokenizer().save_pretrained(folder)
        return str(folder)

    return folder_of


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    return cache(lambda name: str(FAMILIES[name].save(tmp_path_factory.mktemp("family"))))


def steps(characters):
    """The tiny tokenizer makes about a token of each character."""
    return [
        f"Twice {number} is {2 * number}, and {number} more make {3 * number}." for number in range(characters // 40)
    ]


def leave_only(spare_bytes):
    """Hold this process to what it has now and a little more, as on a smaller GPU."""
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + spare_bytes) / total)
