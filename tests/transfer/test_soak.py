import pytest

from support.examples import slow
from transfer import soak


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("seed", [0, 1, *slow(*range(2, 8), 48, 105, 251, 261, 285)])
def test_a_random_mix_of_faults_gives_the_right_file_or_a_clean_error(seed):
    assert soak.run(seed) in (0, 3, 4)
