import pytest

from scfe._models.eval_mode import evaluating

nn = pytest.importorskip("torch").nn


class Switched(nn.Module):
    """Keeps state of its own for each mode, as layers that merge their weights do."""

    merged = False

    def train(self, mode=True):
        self.merged = not mode
        return super().train(mode)


def test_each_submodule_is_put_back_by_its_own_train():
    module = nn.Sequential(Switched(), Switched())
    module[1].eval()
    with evaluating(module.forward):
        assert module[0].merged and module[1].merged and not module.training
    assert [(part.training, part.merged) for part in module] == [(True, False), (False, True)]


def test_a_shared_submodule_stays_in_eval_mode_until_the_last_call_ends():
    shared, frozen = Switched(), Switched().eval()
    first, second = nn.Sequential(shared, frozen), nn.Sequential(shared)
    one, other = evaluating(first), evaluating(second)
    one.__enter__(), other.__enter__()
    one.__exit__(None, None, None)
    assert shared.merged and not second.training
    other.__exit__(None, None, None)
    assert first.training and second.training and not shared.merged and frozen.merged


def test_a_training_loop_that_is_named_train_is_not_run():
    class Looped(nn.Module):
        def train(self, epochs=10):
            raise AssertionError

    module = nn.Sequential(Looped())
    with evaluating(module):
        assert not module[0].training
    assert module[0].training
