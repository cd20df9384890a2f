"""Every public function and method describes its parameters and result, and its examples run."""

import doctest
import inspect
import re
import subprocess
import sys

import pytest

import suremeans
from suremeans import lab
from suremeans.algorithms.k_sweep import Choice
from suremeans.api.segmentation import Segmentation
from suremeans.util import extras

PUBLIC = {name: getattr(suremeans, name) for name in [*suremeans.__all__, "fit_table"]}
PUBLIC |= {f"lab.{name}": getattr(lab, name) for name in lab.__all__}
PUBLIC |= {"Choice": Choice, "Segmentation": Segmentation}
for owner, kind in list(PUBLIC.items()):
    for name, member in inspect.getmembers(kind) if inspect.isclass(kind) else ():
        is_ours = str(getattr(getattr(member, "fget", member), "__module__", "")).startswith(
            "suremeans"
        )
        if is_ours and not name.startswith("_"):
            PUBLIC[f"{owner}.{name}"] = member


def entries(text, title):
    """The names that the entries of a numpydoc section start with."""
    section = re.search(rf"^{title}\n-+\n(.*?)(^\w+\n-+\n|\Z)", text, re.MULTILINE | re.DOTALL)
    heads = re.findall(r"^(\S[^:\n]*)", section[1], re.MULTILINE) if section else []
    return {name.strip(" *") for head in heads for name in head.split(",")}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_is_complete(name):
    member = PUBLIC[name]
    text = inspect.getdoc(member)
    assert text
    assert not text.startswith(f"{name.rpartition('.')[2]}(")  # as a record's default does
    if inspect.isfunction(member) or inspect.ismethod(member) or name.endswith("KMeans"):
        signature = inspect.signature(member)
        assert entries(text, "Parameters") == set(signature.parameters) - {"self"}
        if signature.return_annotation is not None:
            assert entries(text, "Returns")


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in (PUBLIC[name].__doc__ or "")])
def test_the_examples_run(name):
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, 0)
    assert doctest.DocTestRunner().run(examples).failed == 0


# An annotation is evaluated on request, and fails if only type checkers import a name in it.
INTROSPECTION = """
import inspect, pydoc, sys

absent = sys.argv[1:]
sys.modules.update(dict.fromkeys(absent))
import suremeans.lab, suremeans.progress

names = set(suremeans._HOMES) - ({"fit_table", "Segmentation"} if absent else set())
public = [getattr(suremeans, name) for name in names]
public += [getattr(suremeans.lab, name) for name in suremeans.lab.__all__]
public += [found for name, found in vars(suremeans.progress).items() if name[0].isupper()]
for found in suremeans, suremeans.lab, suremeans.progress, *public:
    pydoc.render_doc(found)  # what `help` shows
for kind in list(filter(inspect.isclass, public)):
    inspect.get_annotations(kind)
    for _, member in inspect.getmembers(kind):
        public.append(getattr(member, "fget", getattr(member, "func", member)))
for found in filter(callable, public):
    is_ours = str(getattr(found, "__module__", "")).startswith("suremeans")
    if is_ours and found is not suremeans.CertificateError:  # exceptions have no signature
        inspect.signature(found)
"""


@pytest.mark.parametrize("absent", [[], [*extras._EXTRAS, "matplotlib"]], ids=["extras", "none"])
def test_help_and_signatures_can_be_shown(absent):
    subprocess.run([sys.executable, "-c", INTROSPECTION, *absent], check=True)
