import pytest

import soak


@pytest.mark.parametrize("seed", [*range(8), 48, 105, 251, 261, 285])
def test_a_random_mix_of_faults_gives_the_right_file_or_a_clean_error(seed):
    assert soak.run(seed) in (0, 3, 4)
