"""SciPy, scikit-learn and array-api-extra, given xparray arrays, must give NumPy's results as xparray arrays."""

import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import array_api_extra as xpx
import numpy as np
import pytest
import sklearn
from scipy import differentiate, fft, integrate, optimize, signal, special, stats
from scipy.optimize import elementwise
from scipy.spatial.transform import Rotation
from sklearn import metrics, model_selection, preprocessing
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

import xparray as xp
from xparray._core.strictness import auditing
from xparray.testing._stand_ins import numpy_standing_in


def sample_data():
    rng = np.random.default_rng(0)
    labels = np.arange(45) % 3
    table = rng.normal(size=(45, 4)) + 2.0 * np.eye(3, 4)[labels]
    return {
        "x": rng.normal(size=32),
        "y": rng.normal(size=32),
        "p": rng.uniform(0.1, 0.9, 32),
        "q": rng.uniform(0.1, 0.9, 32),
        "table": table,
        "target": table @ rng.normal(size=4) + rng.normal(size=45),
        "labels": labels,
        "guesses": np.where(rng.uniform(size=45) < 0.7, labels, 1),
        "quaternions": rng.normal(size=(5, 4)),
        "vectors": rng.normal(size=(5, 3)),
    }


class Call(NamedTuple):
    run: Callable
    level: str = "pedantic"  # the strictest that the client's own code passes
    cpu_only: bool = False  # the client converts to NumPy on the way
    rtol: float = 1e-8


def fitted(model, d, target=None):
    return model.fit(d.table, target)


def ridge():
    return Ridge(solver="svd")


def mixture():
    return GaussianMixture(2, init_params="random_from_data", random_state=0, max_iter=200, tol=0.05)


def standardised(d):
    # scikit-learn divides 0 by 0 on the first batch, and silences that for NumPy's own arrays only.
    with np.errstate(invalid="ignore"):
        return preprocessing.StandardScaler().fit_transform(d.table)


def rotation(d):
    return Rotation.from_quat(d.quaternions)


def bootstrap(d):
    result = stats.bootstrap((d.x,), d.xp.mean, n_resamples=50, rng=np.random.default_rng(0), method="percentile")
    return result.standard_error


CALLS = {
    "stats.zscore": Call(lambda d: stats.zscore(d.table, axis=0)),
    "stats.skew": Call(lambda d: stats.skew(d.table)),
    "stats.kurtosis": Call(lambda d: stats.kurtosis(d.table)),
    "stats.gmean": Call(lambda d: stats.gmean(d.p)),
    "stats.hmean": Call(lambda d: stats.hmean(d.p)),
    "stats.moment": Call(lambda d: stats.moment(d.x, order=3)),
    "stats.sem": Call(lambda d: stats.sem(d.table)),
    "stats.variation": Call(lambda d: stats.variation(d.p)),
    "stats.circmean": Call(lambda d: stats.circmean(d.x)),
    "stats.entropy": Call(lambda d: stats.entropy(d.p, d.q)),
    "stats.describe": Call(lambda d: stats.describe(d.x)[2:]),
    "stats.tmean": Call(lambda d: stats.tmean(d.x, (-1.0, 1.0))),
    "stats.skewtest": Call(lambda d: tuple(stats.skewtest(d.x))),
    "stats.ttest_ind": Call(lambda d: tuple(stats.ttest_ind(d.x, d.y))),
    "stats.pearsonr": Call(lambda d: tuple(stats.pearsonr(d.x, d.y))),
    "stats.bootstrap": Call(bootstrap, "raise"),
    "special.logsumexp": Call(lambda d: special.logsumexp(d.table, axis=1)),
    "special.softmax": Call(lambda d: special.softmax(d.table, axis=1)),
    "special.log_softmax": Call(lambda d: special.log_softmax(d.table, axis=1)),
    "special.expit": Call(lambda d: special.expit(d.labels)),
    "special.logit": Call(lambda d: special.logit(d.p, out=None)),
    "special.erf": Call(lambda d: special.erf(d.x + 1j * d.y)),
    "special.ndtr": Call(lambda d: special.ndtr(10 * d.x)),
    "special.xlogy": Call(lambda d: special.xlogy(2, d.p)),
    "special.rel_entr": Call(lambda d: special.rel_entr(d.p, d.q)),
    "special.gammaln": Call(lambda d: special.gammaln(d.p)),
    "fft.fft": Call(lambda d: fft.fft(d.x + 1j * d.y)),
    "fft.rfft": Call(lambda d: fft.rfft(d.x, n=40)),
    "fft.irfftn": Call(lambda d: fft.irfftn(fft.rfftn(d.table))),
    "fft.fftshift": Call(lambda d: fft.fftshift(d.table)),
    "fft.dct": Call(lambda d: fft.dct(d.x), cpu_only=True),
    "signal.fftconvolve": Call(lambda d: signal.fftconvolve(d.x, d.p, mode="same")),
    "signal.hilbert": Call(lambda d: signal.hilbert(d.x)),
    "signal.resample": Call(lambda d: signal.resample(d.x, 20)),
    "signal.lfilter": Call(lambda d: signal.lfilter(d.p[:3], d.q[:1], d.x), cpu_only=True),
    "signal.detrend": Call(lambda d: signal.detrend(d.x), cpu_only=True),
    "integrate.trapezoid": Call(lambda d: integrate.trapezoid(d.table, axis=0)),
    "integrate.cumulative_trapezoid": Call(lambda d: integrate.cumulative_trapezoid(d.x)),
    "integrate.tanhsinh": Call(lambda d: integrate.tanhsinh(d.xp.exp, -d.p[:3], d.q[:3]).integral, "allow"),
    "differentiate.derivative": Call(lambda d: differentiate.derivative(d.xp.sin, d.x).df, "allow"),
    "optimize.rosen": Call(lambda d: optimize.rosen(d.x)),
    "elementwise.find_root": Call(lambda d: elementwise.find_root(d.xp.sin, (d.p + 2, d.q + 3.5)).x, "allow"),
    "elementwise.find_minimum": Call(
        lambda d: elementwise.find_minimum(d.xp.cos, (d.p, d.p + 2.5, d.q + 5)).f_x, "allow"
    ),
    "Rotation.as_matrix": Call(lambda d: rotation(d).as_matrix()),
    "Rotation.apply": Call(lambda d: rotation(d).inv().apply(d.vectors)),
    "Rotation.from_rotvec": Call(lambda d: (Rotation.from_rotvec(d.vectors) * rotation(d)).as_quat()),
    "Rotation.as_euler": Call(lambda d: rotation(d).as_euler("zyx")),
    "PCA": Call(lambda d: PCA(2, svd_solver="full").fit_transform(d.table)),
    "PCA by eigh": Call(lambda d: fitted(PCA(2, svd_solver="covariance_eigh"), d).components_),
    "Ridge": Call(lambda d: fitted(ridge(), d, d.target).predict(d.table)),
    "LDA": Call(lambda d: fitted(LinearDiscriminantAnalysis(), d, d.labels).predict_proba(d.table)),
    "LogisticRegression": Call(lambda d: fitted(LogisticRegression(), d, d.labels).predict_proba(d.table), rtol=1e-6),
    "GaussianMixture": Call(lambda d: fitted(mixture(), d).means_),
    "StandardScaler": Call(standardised),
    "MinMaxScaler": Call(lambda d: preprocessing.MinMaxScaler().fit_transform(d.table)),
    "MaxAbsScaler": Call(lambda d: preprocessing.MaxAbsScaler().fit_transform(d.table)),
    "Normalizer": Call(lambda d: preprocessing.Normalizer().fit_transform(d.table)),
    "accuracy_score": Call(lambda d: metrics.accuracy_score(d.labels, d.guesses)),
    "balanced_accuracy_score": Call(lambda d: metrics.balanced_accuracy_score(d.labels, d.guesses), "allow"),
    "f1_score": Call(lambda d: metrics.f1_score(d.labels, d.guesses, average=None)),
    "r2_score": Call(lambda d: metrics.r2_score(d.x, d.y), "raise"),
    "mean_squared_error": Call(lambda d: metrics.mean_squared_error(d.table, 2 * d.table, multioutput="raw_values")),
    "cosine_similarity": Call(lambda d: metrics.pairwise.cosine_similarity(d.table)),
    "rbf_kernel": Call(lambda d: metrics.pairwise.rbf_kernel(d.table)),
    "train_test_split": Call(lambda d: model_selection.train_test_split(d.table, d.labels, random_state=0)),
    "pipeline": Call(
        lambda d: fitted(make_pipeline(preprocessing.MinMaxScaler(), ridge()), d, d.target).predict(d.table)
    ),
    "cross_val_predict": Call(lambda d: model_selection.cross_val_predict(ridge(), d.table, d.target, cv=3)),
    "cross_val_score": Call(
        lambda d: model_selection.cross_val_score(ridge(), d.table, d.target, cv=3).tolist(), "raise"
    ),
    "pickled model": Call(lambda d: pickle.loads(pickle.dumps(fitted(ridge(), d, d.target))).predict(d.table)),
    "xpx.at": Call(lambda d: xpx.at(d.x, d.x > 0).set(0.0, copy=True)),
    "xpx.apply_where": Call(lambda d: xpx.apply_where(d.x > 0, d.x, d.xp.log, fill_value=0.0)),
    "xpx.cov": Call(lambda d: xpx.cov(d.table.T)),
    "xpx.create_diagonal": Call(lambda d: xpx.create_diagonal(d.x, offset=1)),
    "xpx.isclose": Call(lambda d: xpx.isclose(d.p, d.q, atol=0.2)),
    "xpx.kron": Call(lambda d: xpx.kron(d.vectors, d.quaternions)),
    "xpx.nunique": Call(lambda d: xpx.nunique(d.labels)),
    "xpx.one_hot": Call(lambda d: xpx.one_hot(d.labels, 3)),
    "xpx.pad": Call(lambda d: xpx.pad(d.table, 2)),
    "xpx.setdiff1d": Call(lambda d: xpx.setdiff1d(d.labels, d.labels[:1])),
    "xpx.sinc": Call(lambda d: xpx.sinc(d.x)),
}


def result_of(call, namespace):
    data = SimpleNamespace(xp=namespace, **{name: namespace.asarray(each) for name, each in sample_data().items()})
    with sklearn.config_context(array_api_dispatch=namespace is xp):
        return call.run(data)


@pytest.mark.parametrize(
    ("name", "device"),
    [(name, device) for name, call in CALLS.items() for device in ["cpu", "sim:gpu"][: 1 if call.cpu_only else 2]],
)
def test_client_gives_numpys_result(name, device):
    call = CALLS[name]
    expected = result_of(call, np)
    with xp.default_device(device), xp.strictness(call.level):
        found = result_of(call, xp)
    for ours, theirs in zip(xp.tree.leaves(found), xp.tree.leaves(expected), strict=True):
        # Scores are Python floats, whatever the namespace.
        assert type(ours) is float if type(theirs) is float else ours.device == xp.Device(device)
        xp.testing.assert_close(ours, theirs, rtol=call.rtol, atol=1e-12)


@pytest.mark.parametrize("name", [name for name, call in CALLS.items() if call.level == "allow"])
def test_leniency_is_needed(name):
    with pytest.raises((TypeError, IndexError), match=r"\n(Use|Cast).* xp\."):
        result_of(CALLS[name], xp)


@pytest.mark.parametrize("name", [name for name, call in CALLS.items() if call.cpu_only])
def test_the_cpu_is_needed(name):
    with xp.default_device("sim:gpu"), xp.strictness("allow"), pytest.raises(TypeError, match="to NumPy implicitly"):
        result_of(CALLS[name], xp)


def test_an_audit_finds_the_clients_that_need_leniency_and_no_others():
    non_portable = set()

    def note(kind, *details):
        if kind == "non-portable":
            non_portable.add(name)

    with auditing(note), numpy_standing_in():
        for name in CALLS:
            result_of(CALLS[name], xp)
    # From SciPy 1.18 and scikit-learn 1.10 on, these try a form that is not portable, and catch its refusal.
    non_portable -= {"stats.ttest_ind", "GaussianMixture", "rbf_kernel"}
    assert non_portable == {name for name, call in CALLS.items() if call.level != "pedantic"}
