"""What hypothesis draws from."""

from hypothesis import strategies as st

SETTINGS = st.fixed_dictionaries(
    {
        "steps": st.integers(1, 50),
        "block_length": st.integers(1, 50),
        "seed": st.integers(0, 2**32),
        "temperature": st.sampled_from([0, 1, 2]),
    },
    optional={
        "order": st.sampled_from(["confidence", "margin", "entropy", "random", "left_to_right"]),
        "threshold": st.floats(0, 1),
        "entropy_bound": st.floats(0, 5),
        "cfg_scale": st.floats(0, 3),
        "lookahead": st.integers(0, 8),
        "edit_threshold": st.floats(0, 1),
        "edit_steps": st.integers(0, 3),
        "cache": st.sampled_from(["none", "prefix", "dual"]),
    },
)
