import pytest

import interpreted
import runners
import toy_tokenizer

if runners.INTERPRETED:
    interpreted.speed_up()

collect_ignore = [] if runners.HAS_NUMBA and not runners.INTERPRETED else ["test_cpu_runtime.py"]


def pytest_configure(config):
    if runners.INTERPRETED:
        config.addinivalue_line("filterwarnings", interpreted.FLOATING_POINT_WARNINGS)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A GPU machine may lack numba, which a test with host logits and no runner needs."""
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if error.name in ("numba", "llvmlite") and not runners.HAS_NUMBA:
            pytest.skip("the default backend on the host needs numba")
        raise


@pytest.fixture(autouse=True)
def gradients_stay_on():
    """Fail the test that leaves them off, and not whichever one needs them next."""
    yield
    assert not runners.HAS_TORCH or runners.torch.is_grad_enabled()


@pytest.fixture(params=runners.FLOAT32, ids=str)
def runner(request):
    """Each backend with each array library and device that it takes, in float32."""
    return request.param


@pytest.fixture(params=runners.EVERY_DTYPE, ids=str)
def typed_runner(request):
    """As `runner`, in each dtype that the library has."""
    return request.param


@pytest.fixture
def survivors(runner):
    """`survivors(chain, probabilities)` is the list of ids that the chain keeps."""
    return lambda chain, probs, **options: runner.kept(chain, runners.ln(probs), **options)


@pytest.fixture(scope="session")
def tokenizer():
    return toy_tokenizer.build()
