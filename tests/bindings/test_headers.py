"""The committed declarations agree with the installed headers, and the check can tell."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pycudnn.bindings import library

SCRIPT = Path(__file__).parents[2] / "scripts" / "generate_bindings.py"


@pytest.fixture
def headers():
    folder = Path(library.load().path).parents[1] / "include"
    if not (folder / "cudnn_graph.h").exists():
        pytest.skip("this cuDNN came without headers")
    return folder


def check(folder):
    command = [sys.executable, SCRIPT, "--check", "--headers", folder]
    return subprocess.run(command, capture_output=True, text=True)


def test_declarations_agree_with_the_installed_headers(headers):
    result = check(headers)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("header", "old", "new", "reported"),
    [
        ("cudnn_graph.h", "= 902,", "= 952,", "CUDNN_ATTR_TENSOR_DIMENSIONS"),
        ("cudnn_graph.h", "CUDNN_HEUR_MODE_FALLBACK", "GONE", "CUDNN_HEUR_MODE_FALLBACK"),
        ("cudnn_cnn.h", "int groupCount", "int64_t groupCount", "cudnnSetConvolutionGroupCount"),
        ("cudnn_cnn.h", "float time", "double time", "cudnnConvolutionFwdAlgoPerf_t"),
    ],
)
def test_a_changed_header_is_caught(headers, tmp_path, header, old, new, reported):
    changed = shutil.copytree(headers, tmp_path / "include")
    (changed / header).write_text((changed / header).read_text().replace(old, new))
    result = check(changed)
    assert result.returncode == 1
    assert reported in result.stderr
