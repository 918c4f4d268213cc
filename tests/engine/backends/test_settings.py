import pytest

from opscope.engine.backends import settings
from tests.support.pointwise_jobs import output_of, start_python


@pytest.mark.parametrize(
    ("text", "count"),
    [("3", 3), (" 4,2", 4), ("0", None), ("-2", None), ("", None), ("many", None), ("²", None)],
)
def test_a_thread_variable_is_read_as_openmp_reads_it(text, count, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert settings.threads_asked("OMP_NUM_THREADS") == count


def test_the_engine_starts_with_omp_num_threads_and_never_raises_blas():
    program = """
        from threadpoolctl import threadpool_info
        from opscope import engine
        counts = [engine.get_num_threads()]
        for threads in (5, 100):
            engine.set_num_threads(threads)
            for m, k in ((300, 300), (40, 4000)):
                assert (engine.ones(m, k) @ engine.ones(k, m)).numpy()[0, 0] == k
                counts.append(max(library["num_threads"] for library in threadpool_info()))
        print(counts)
    """
    assert output_of(start_python(program, OMP_NUM_THREADS=5, OPENBLAS_NUM_THREADS=1)) == "[5, 1, 1, 1, 1]"
