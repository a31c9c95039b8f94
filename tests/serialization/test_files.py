import copy
import io
import lzma
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved import cases

import survquant as sq
from survquant import storage
from survquant.storage.registry import CODECS_BY_CLASS

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
FIXTURE_DIRECTORY = Path(cases.__file__).parent
CASES = cases.make_cases()
FUNCTIONS = {"square": cases.make_user_function()}


class PlainUnpickler(pickle.Unpickler):
    """Rejects classes whose paths may change between versions of this package or of pandas."""

    def find_class(self, module, name):
        is_stable = module.split(".")[0] in ("numpy", "builtins")
        assert is_stable or (module, name) == ("survquant.storage", "restore"), (module, name)
        return super().find_class(module, name)


def read_fixture(name):
    with lzma.open(FIXTURE_DIRECTORY / f"{name}.pkl.xz") as file:
        return pickle.load(file)


def load_content(content, tmp_path, **options):
    (tmp_path / "fixture").write_bytes(content)
    return sq.load(tmp_path / "fixture", **options)


def assert_values_close(results, expected, rtol=1e-4):
    actual = cases.collect_values(results)
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=rtol, atol=1e-9, err_msg=name)


@pytest.fixture
def results():
    return sq.CensoredQuantReg(np.arange(500.0), np.ones(500)).fit()


@pytest.mark.parametrize("case", CASES)
def test_round_trip_preserves_values_and_summary_as_plain_data(case, tmp_path):
    original = CASES[case]()
    original.save(tmp_path / "fit")
    PlainUnpickler(io.BytesIO((tmp_path / "fit").read_bytes())).load()
    loaded = sq.load(tmp_path / "fit")
    assert type(loaded) is type(original)
    assert str(loaded.summary()) == str(original.summary())
    np.testing.assert_equal(cases.collect_values(loaded), cases.collect_values(original))


def test_every_public_result_class_has_a_codec():
    exported = [getattr(sq, name) for name in sq.__all__]
    assert {item for item in exported if hasattr(item, "save")} == CODECS_BY_CLASS.keys()


@pytest.mark.parametrize("fixture_name", ["version-1-python3.11", "version-2"])
def test_fixture_reports_its_saved_values_also_after_saving_again(fixture_name, tmp_path):
    for case, saved in read_fixture(fixture_name).items():
        functions = FUNCTIONS if case.startswith("user-function") else None
        loaded = load_content(saved["content"], tmp_path, functions=functions)
        assert_values_close(loaded, saved["values"])
        resaved = pickle.loads(pickle.dumps(loaded))
        assert_values_close(resaved, saved["values"])
        assert str(resaved.summary()) == str(loaded.summary())


def test_first_fixture_reports_its_saved_values():
    new_data = sq.datasets.load("gbsg2").iloc[4:12:4]
    for case, (loaded, expected) in read_fixture("version-1").items():
        assert "observations" in str(loaded.summary())
        for name, values in expected.items():
            if name == "survival":
                actual = loaded.predict_survival(new_data, [500, 1000])
            elif name == "predict":
                actual = loaded.predict(np.eye(3) if case == "powell" else new_data)
            else:
                actual = getattr(loaded, name)
            np.testing.assert_allclose(actual, values, rtol=1e-4, err_msg=f"{case} {name}")


def test_every_version_1_sentence_is_migrated_to_a_diagnostic(tmp_path):
    expected_phrases = {
        "tied-smooth": ["one of the 172 rows", "point mass of 49 rows with the outcome 1,"],
        "tied-peng-huang": ["changes in jumps"],
        "tied-lasso": ["At q=0.1, the quantile lies at a point mass of 49 rows"],
        "tied-derivative": ["Some standard errors are NaN"],
        "exact-fit": ["the fit is exact"],
        "partial-derivative": ["discontinuities in age", "identify has_no_events", "q=0.95 is not"],
        "redundant-lasso": ["fixed at zero: ones", "fixed at zero: age_copy (of age)"],
        "redundant-refit": ["selected from 4 columns"],
        "left-single-index": ["direction is not determined"],
        "local-region": [
            "155 rows with age from 40 to inf", "45.8% of the average", "bias an effect",
            "reference category", "excluded from the average", "at any row", "up to 0.4 are",
        ],
    }  # fmt: skip
    fixture = read_fixture("version-1-python3.11")
    for case, phrases in expected_phrases.items():
        notes = " ".join(load_content(fixture[case]["content"], tmp_path).summary().notes)
        assert [phrase for phrase in phrases if phrase not in notes] == [], case


def test_migrated_fit_supports_new_inference_and_keeps_its_labels(tmp_path):
    loaded = load_content(read_fixture("version-1-python3.11")["cut-factor"]["content"], tmp_path)
    assert loaded.predict().index.equals(cases.load_cases_data().index)
    slopes = loaded.average_derivative()
    np.testing.assert_allclose(slopes.bse.loc["tsize"], loaded.bse.loc["tsize"], rtol=1e-3)
    assert np.isfinite(loaded.bootstrap(20).draws).any()


def test_bytecode_of_another_python_version_needs_a_replacement(tmp_path):
    saved = read_fixture("version-1-python3.11")["user-function"]
    loaded = load_content(saved["content"], tmp_path)
    np.testing.assert_array_equal(loaded.params, saved["values"]["params"])
    with pytest.raises(ValueError, match="functions="):
        loaded.predict(cases.load_cases_data())


@pytest.mark.skipif(sys.version_info[:2] != (3, 15), reason="the bytecode is Python 3.15's")
def test_version_1_bytecode_of_this_python_version_predicts(tmp_path):
    for saved in read_fixture("version-1-python3.15").values():
        assert_values_close(load_content(saved["content"], tmp_path), saved["values"])


def test_another_process_predicts_with_saved_function_and_values(gbsg2, tmp_path):
    names = FUNCTIONS | {"origin": [50]}
    formula = "Surv(time, cens) ~ square(age - origin[0]) + bs(tsize, df=3)"
    fitted = sq.CensoredQuantReg.from_formula(formula, gbsg2, eval_env=names).fit(0.2)
    names["origin"][0] = 0
    fitted.save(tmp_path / "fit")
    script = "import survquant as sq; print(sq.load('fit').predict({'age': 70, 'tsize': 21})[0])"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert float(output) == pytest.approx(fitted.fittedvalues[0])


def test_invalid_files_raise_value_errors(results, tmp_path, monkeypatch):
    for content, cause in (
        (pickle.dumps(results)[:200], "truncated"),
        (pickle.dumps([results]), "holds a list"),
        (pickle.dumps(pd.DataFrame()), "not a file of survquant results"),
        (b"coef,se\n1,2\n", "not a file of survquant results"),
    ):
        with pytest.raises(ValueError, match=cause):
            load_content(content, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 99)
        content = pickle.dumps(results)
    with pytest.raises(ValueError, match="Upgrade survquant"):
        load_content(content, tmp_path)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_load_accepts_every_pickle_protocol(results, protocol, tmp_path):
    assert load_content(pickle.dumps(results, protocol), tmp_path).params == results.params


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_save_preserves_existing_file(results, error, tmp_path, monkeypatch):
    def fail(descriptor):
        raise error

    path = tmp_path / "fit"
    path.write_bytes(b"previous")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        results.save(path)
    assert path.read_bytes() == b"previous"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and permission bits")
def test_save_preserves_symbolic_link_and_permissions(results, tmp_path):
    target = tmp_path / "target"
    target.touch(mode=0o600)
    (tmp_path / "link").symlink_to(target)
    results.save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert sq.load(target).params == results.params


ROW_FREE_CASES = [
    case for case in CASES if not case.endswith(("-local", "kaplan-meier", "fixed-bandwidth"))
]
CASES_WITHOUT_ROWS = {
    "left-single-index", "left-treatment-effect", "left-decomposition", "level-difference",
    "pooled", "pooled-curves",
}  # fmt: skip


def iter_array_shapes(tree):
    if isinstance(tree, np.ndarray):
        yield tree.shape
    elif isinstance(tree, dict | list | tuple):
        yield (len(tree),)
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from iter_array_shapes(item)


@pytest.mark.parametrize("case", ROW_FREE_CASES)
def test_remove_data_drops_every_row_and_preserves_values(case, tmp_path):
    original = CASES[case]()
    original.save(tmp_path / "fit", remove_data=True)
    loaded = sq.load(tmp_path / "fit")
    row_count = len(cases.load_cases_data())
    assert not any(row_count in shape for shape in iter_array_shapes(loaded.__reduce__()[1]))
    assert str(loaded.summary().tables[0]) == str(original.summary().tables[0])
    assert loaded.summary().notes == original.summary().notes
    assert_values_close(loaded, cases.collect_values(original), rtol=1e-9)
    if case not in CASES_WITHOUT_ROWS:
        assert any(row_count in shape for shape in iter_array_shapes(original.__reduce__()[1]))


@pytest.mark.parametrize("draw_count", [None, 30])
def test_inference_over_levels_works_without_rows(draw_count):
    original = CASES["partial-terms"]()
    original = original.bootstrap(draw_count) if draw_count else original
    detached = copy.copy(original)
    assert detached.remove_data() is None
    detached = pickle.loads(pickle.dumps(detached))
    new_data = cases.load_cases_data().iloc[:10]
    for compute in (
        lambda fitted: fitted.cov_params(),
        lambda fitted: fitted.conf_band("age"),
        lambda fitted: fitted.test_constant("age").pvalue,
        lambda fitted: fitted.at(0.2).t_test("Intercept + 50 * age = 0").pvalue,
        lambda fitted: fitted.get_prediction(new_data).summary_frame(),
        lambda fitted: fitted.predict_survival(new_data, [900]),
    ):
        np.testing.assert_allclose(compute(detached), compute(original), rtol=1e-4)
    assert len(original.model.endog) == len(original.predict()) == original.nobs
    for compute in (
        lambda fitted: fitted.predict(),
        lambda fitted: fitted.model.endog,
        lambda fitted: fitted.bootstrap(5),
        lambda fitted: fitted.average_derivative(),
        lambda fitted: fitted.plot_fit(),
        lambda fitted: fitted.model.fit(),
    ):
        with pytest.raises(ValueError, match="remove_data"):
            compute(detached)


def test_results_that_cannot_be_saved_can_be_copied(gbsg2):
    names = {"center_age": lambda age: age - gbsg2.age.mean()}
    formula = "Surv(time, cens) ~ center_age(age)"
    fitted = sq.CensoredQuantReg.from_formula(formula, gbsg2, eval_env=names).fit(0.2)
    with pytest.raises(ValueError, match="outside its columns"):
        pickle.dumps(fitted)
    assert copy.deepcopy(fitted).predict(gbsg2).equals(fitted.predict(gbsg2))


@pytest.mark.parametrize("is_multi_index", [False, True])
def test_file_omits_labels_of_excluded_rows_and_of_knots(gbsg2, is_multi_index):
    index = pd.CategoricalIndex([f"ID{row:03}" for row in range(len(gbsg2))])
    data = gbsg2.set_axis(
        pd.MultiIndex.from_arrays([index, gbsg2.age]) if is_multi_index else index
    )
    names = {"knots": pd.Series([50, 60], ["ID600", "ID601"])}
    formula = "Surv(time, cens) ~ bs(age, knots=knots, degree=1)"
    fitted = sq.CensoredQuantReg.from_formula(formula, data[:300], eval_env=names).fit(0.1)
    content = pickle.dumps(fitted)
    assert b"ID299" in content
    assert b"ID600" not in content
