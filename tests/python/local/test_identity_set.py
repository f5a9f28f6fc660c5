"""The native set of objects, against a Python set of their ids."""

import random

import pytest

from gradclip._native import IdentitySet


@pytest.mark.parametrize("seed", range(20))
def test_it_agrees_with_a_set_of_ids(seed):
    generator = random.Random(seed)
    objects = [[] for _ in range(generator.choice([1, 10, 3000]))]  # They are all equal.

    def some():
        return generator.choices(objects, k=generator.randrange(len(objects) // 2 + 2))

    first = some()
    native, ids = IdentitySet(first), set(map(id, first))
    for _ in range(5):
        asked = some()
        assert len(native) == len(ids)
        assert [each in native for each in asked] == [id(each) in ids for each in asked]
        assert native.has_any(asked) == (not ids.isdisjoint(map(id, asked)))
        assert list(map(id, native.missing(asked))) == [i for i in map(id, asked) if i not in ids]
        native.add_all(asked)
        ids.update(map(id, asked))
