import torch
from torch.nn.functional import normalize

from oneshot_dist.ntuple.classifier import TupleTable, cohort_rows, draw_positions, quantize


def test_it_is_neither_the_nearest_mean_nor_the_nearest_vector():
    # The query takes its first tuple from one of class 0's vectors, and its second from the other.
    vectors = torch.tensor([[[0, 0, 200, 200], [200, 200, 0, 0]], [[30] * 4, [30] * 4]], dtype=torch.uint8)
    query = torch.zeros(1, 4, dtype=torch.uint8)
    assert vectors.float().mean(1).sum(1).argmin() == 1
    assert vectors.float().sum(2).amin(1).argmin() == 1
    table = TupleTable(vectors, torch.tensor([[0, 1], [2, 3]]))
    assert table.distances(query).tolist() == [[0, 120]]
    assert table.best(query, table.baselines(vectors[:, 0], torch.arange(2)))[1] == 0


def test_baselines_give_one_shot_people_the_accuracy_that_the_raw_rule_denies_them():
    torch.manual_seed(0)
    people = torch.randn(200, 1, 128)
    photos = people + 0.9 * torch.randn(200, 6, 128)
    photos[100:, 1:5] = photos[100:, :1] + 0.15 * torch.randn(100, 4, 128)  # views of one photo
    codes = quantize(normalize(photos, dim=-1))
    table, truth = TupleTable(codes[:, :5], draw_positions(128, 128, 4, seed=0)), torch.arange(200)
    raw = table.distances(codes[:, 5]).argmin(1) == truth
    cohort = cohort_rows(200)
    fair = table.best(codes[:, 5], table.baselines(codes[cohort, 0], cohort))[1] == truth
    assert raw[100:].float().mean() < 0.8
    assert fair[100:].float().mean() > 0.97 and fair[:100].float().mean() > 0.97


def test_positions_are_used_evenly():
    assert draw_positions(128, 128, 4, seed=3).flatten().bincount().tolist() == [4] * 128
