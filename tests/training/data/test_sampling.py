from pdrscan.training.data.sampling import get_shuffled_index


def test_shuffled_index_permutes_each_cycle():
    indices = [get_shuffled_index(index, 7, seed=0) for index in range(14)]
    assert sorted(indices[:7]) == sorted(indices[7:]) == list(range(7))
    assert indices[:7] != indices[7:]
