import pytest

from train.scoring.texts import diversity


def test_diversity_by_hand():
    found = diversity(["I don’t know.", "I don't KNOW!", "Otters know tools", ""])
    assert found == pytest.approx(
        {"distinct_1": 5 / 9, "distinct_2": 4 / 9, "mean_length": 9 / 4, "generic_percent": 75}
    )
