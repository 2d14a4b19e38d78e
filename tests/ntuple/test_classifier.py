import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from oneshot_dist.errors import OneShotError
from oneshot_dist.ntuple.classifier import TupleTable, draw_positions, quantize
from oneshot_dist.ntuple.distance_plain import tuple_distances
from oneshot_dist.ntuple.rule import Rule


def test_it_is_neither_the_nearest_mean_nor_the_nearest_vector():
    # The query takes its first tuple from one of class 0's vectors, and its second from the other.
    vectors = torch.tensor([[[0, 0, 200, 200], [200, 200, 0, 0]], [[30] * 4, [30] * 4]], dtype=torch.uint8)
    query = torch.zeros(1, 4, dtype=torch.uint8)
    assert vectors.float().mean(1).sum(1).argmin() == 1
    assert vectors.float().sum(2).amin(1).argmin() == 1
    table = TupleTable(vectors, torch.tensor([[0, 1], [2, 3]]), Rule())
    assert table.distances(query).tolist() == [[0, 120]]
    assert table.best(query, table.baselines(vectors[:, 0], torch.arange(2)))[1] == 0


def test_baselines_give_one_shot_people_the_accuracy_that_the_raw_rule_denies_them():
    torch.manual_seed(0)
    people = torch.randn(200, 1, 128)
    photos = people + 0.9 * torch.randn(200, 6, 128)
    photos[100:, 1:5] = photos[100:, :1] + 0.15 * torch.randn(100, 4, 128)  # views of one photo
    codes = quantize(normalize(photos, dim=-1))
    table, truth = TupleTable(codes[:, :5], draw_positions(128, 128, 4, seed=0), Rule()), torch.arange(200)
    raw = table.distances(codes[:, 5]).argmin(1) == truth
    cohort = torch.arange(36, 164)
    fair = table.best(codes[:, 5], table.baselines(codes[cohort, 0], cohort))[1] == truth
    assert raw[100:].float().mean() < 0.8
    assert fair[100:].float().mean() > 0.97 and fair[:100].float().mean() > 0.97


def test_positions_are_used_evenly():
    assert draw_positions(128, 128, 4, seed=3).flatten().bincount().tolist() == [4] * 128


def some_bytes(seed, *shapes):
    return [
        torch.randint(256, shape, dtype=torch.uint8, generator=torch.manual_seed(seed + len(shape)))
        for shape in shapes
    ]


@pytest.mark.parametrize(("metric", "power"), [("manhattan", 1), ("euclidean", 2)])
def test_one_tuple_of_every_position_is_the_nearest_neighbour(metric, power):
    stored, queries = some_bytes(0, (40, 5, 92 * 112), (30, 92 * 112))
    table = TupleTable(stored, draw_positions(92 * 112, 1, 92 * 112, 0), Rule(metric=metric))
    nearest = torch.cdist(queries.double(), stored.flatten(0, 1).double(), power).min(1)
    found = table.distances(queries).min(1)
    assert torch.equal(found.indices, nearest.indices // 5)
    torch.testing.assert_close(found.values, nearest.values.float())


@given(st.integers(1, 4), st.integers(2, 6), st.integers(0, 99))
def test_the_standard_classifier_counts_the_bits_that_training_set(size, levels, seed):
    (stored, queries), positions = some_bytes(seed, (5, 3, 12), (4, 12)), draw_positions(12, 7, size, seed)

    def bits(image):
        return {
            (number, *(image[places].int() * levels // 256).tolist())
            for number, places in enumerate(positions)
        }

    tables = [set().union(*map(bits, images)) for images in stored]
    found = TupleTable(stored, positions, Rule("standard", levels=levels)).distances(queries)
    assert found.tolist() == [[7 - len(bits(query) & table) for table in tables] for query in queries]


@given(st.integers(1, 4), st.integers(2, 6), st.integers(0, 99), st.booleans())
def test_the_compiled_classifier_is_the_continuous_one_on_quantised_queries(size, levels, seed, euclidean):
    (stored, queries), positions = some_bytes(seed, (5, 3, 12), (4, 12)), draw_positions(12, 7, size, seed)
    rule = Rule("compiled", "euclidean" if euclidean else "manhattan", levels)
    middles = ((queries.int() * levels // 256 + 0.5) * 256 / levels).floor()
    expected = tuple_distances(middles[:, positions], stored[..., positions], euclidean)
    found = TupleTable(stored, positions, rule).distances(queries)
    torch.testing.assert_close(found, expected / size ** (0.5 if euclidean else 1), rtol=0, atol=7 * 0.5)


def test_a_table_that_will_not_fit_is_refused_with_what_would():
    with pytest.raises(
        OneShotError, match=r"levels=4, ntuple.tuple_size=2, ntuple.tuples=49, ntuple.kind=continuous"
    ):
        Rule("compiled").require_room(21_000, 500, 4, gib=4)
    for levels, tuples, size in ((4, 500, 4), (8, 500, 2), (8, 49, 4)):
        Rule("compiled", levels=levels).require_room(21_000, tuples, size, gib=4)


@pytest.mark.parametrize(("classes", "size"), [(1, 4), (16, 3)])
def test_many_queries_against_few_classes_get_the_plain_answers(classes, size):
    queries, vectors = some_bytes(0, (300, 24), (classes, 5, 24))
    table = TupleTable(vectors, draw_positions(24, 20, size, seed=0), Rule())
    baselines = torch.linspace(900, 1100, classes)
    ratios, rows = (table.distances(queries) / baselines).min(1)
    scores, best = table.best(queries, baselines)
    assert torch.equal(scores, 1 - ratios) and torch.equal(best, rows)
