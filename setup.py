"""Package metadata. Build and tool settings are in pyproject.toml."""

import re
from pathlib import Path

from setuptools import find_packages, setup

_INIT = Path(__file__).with_name("neural_assistant").joinpath("__init__.py").read_text("utf-8")

setup(
    name="neural-assistant",
    version=re.search(r'__version__ = "(.+)"', _INIT)[1],
    description="A Transformer that reads a dialogue and a whole knowledge base, in JAX",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["neural_assistant*", "spherecluster*"]),
    package_data={
        "": ["py.typed", "*.pyi"],
        "neural_assistant": ["bundled/*", "data/benchmarks/*.toml"],
    },
    install_requires=[
        "absl-py>=2.1",
        "etils[epath]>=1.10",
        "filelock>=3.14",
        "flax>=0.12.1",
        "jax>=0.10.2,<0.12.2",  # Flax NNX 0.12 does not import on 0.12.2.
        "jaxtyping>=0.3",
        "joblib>=1.4",
        "lazy-loader>=0.4",
        "matplotlib>=3.8",
        "numpy>=2",
        "optax>=0.2.8",
        "orbax-checkpoint>=0.12.13",  # Earlier ones cannot save from process 0 alone.
        "psutil>=5.9",
        "py-cpuinfo>=9",
        "rich>=13",
        "sacrebleu>=2.4",
        "scikit-learn>=1.6",
        "scipy>=1.14",
        "sentencepiece>=0.2",
        "tensorboardX>=2.6",
        "tensorflow-datasets>=4.9.10",  # Makes no cloud look-up of its own.
    ],
    extras_require={
        # Compiles for H100s without one. Needs Python 3.12 or later.
        "compilation": [
            "hypothesis",
            "jax==0.11.2",
            "jax-cuda13-pjrt==0.11.2",
            "jax-cuda13-plugin==0.11.2",
            "nvidia-cuda-nvcc",
            "nvidia-nvvm",
            "pytest",
            "pytest-xdist",
        ],
        "experiments": ["faiss-cpu"],
        "test": [
            "hypothesis",
            "import-linter",
            "mpmath",
            "mypy",
            "ipykernel",
            "nbclient",
            "pytest",
            "pytest-xdist",
            "ruff",
        ],
    },
    entry_points={
        "console_scripts": [
            "datetime-senses=spherecluster.senses.cli:run",
            "neural-assistant=neural_assistant.cli.main:run",
        ]
    },
)
