import pytest

from skpenal._solver import costs


@pytest.fixture(autouse=True, scope="module")
def single_precision_at_any_size():
    """These problems are small only to be quick, and must take the route of large ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "single_precision_repays", lambda *shape: True)
        yield


@pytest.fixture(params=["continuation", "blocks"], scope="module")
def each_solver(request):
    """Small dense problems go to the continuation, unless it is switched off."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "blocks":
            patch.setattr(costs, "favours_continuation", lambda *shape, **kind: False)
        yield
