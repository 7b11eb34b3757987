"""Synthetic inputs, most of one shape so that the tests share compiled programs."""

import jax
import numpy as np
import pytest
from sklearn.preprocessing import normalize


@pytest.fixture(autouse=True, scope="module")
def disable_optimizations():
    """These tests compile many programs and run each briefly."""
    previous = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", previous)


@pytest.fixture
def planted():
    """240 unit rows in three separate clusters about the axes, and their labels."""
    labels = np.repeat([0, 1, 2], [120, 80, 40])
    noise = np.random.default_rng(0).normal(size=(240, 3)) * np.c_[[0.12, 0.08, 0.03]][labels]
    return normalize(np.eye(3)[labels] + noise), labels


@pytest.fixture
def scattered():
    """240 unit rows with no clusters, on which iterations converge slowly."""
    return normalize(np.random.default_rng(1).normal(size=(240, 3)) + 0.3)
