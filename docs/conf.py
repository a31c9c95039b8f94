"""Sphinx settings. The vignettes are run as notebooks, so the manual shows their real output."""

import survquant

project, release = "survquant", survquant.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
exclude_patterns = ["_build", "jupyter_execute", "conf.py"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_custom_formats = {".py": ["jupytext.reads", {"fmt": "py:percent"}]}
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_merge_streams = True
nb_output_stderr = "remove"  # progress bars, and warnings that the summaries repeat

autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_typehints = "none"
napoleon_use_ivar = True
suppress_warnings = [
    "ref.python",  # every model has an endog and an exog
    "myst-nb.lexer",  # with nb_execution_mode=off, a notebook has no language metadata
]
napoleon_use_rtype = False
