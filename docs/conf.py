"""The site's configuration. Its sources start at the project's root, so links work as in the repository."""

import inspect
import pkgutil
import re
import shutil
import sys
from pathlib import Path
from typing import Protocol

from docutils import nodes
from sphinx import addnodes
from sphinx.util.inspect import signature as inspect_signature
from sphinx.util.inspect import stringify_signature

import compete_env

# These modules are documented under their public names, so they must be importable by those names.
MODULES = {name: getattr(compete_env, name) for name in ("baselines", "benchmark", "cover", "theorems")}
sys.modules |= {f"compete_env.{name}": module for name, module in MODULES.items()}

project = "compete-env"
release = compete_env.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]

root_doc = "README"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "docs/**.md",
    "docs/api/*.rst",
    "examples/*",
    "compete_env/envs/games/data_purchase.py",
]
exclude_patterns = [".*", "build", "runs", "tests"]
source_suffix = {".rst": "restructuredtext", ".md": "markdown", ".py": "markdown"}
templates_path = [str(Path(__file__).with_name("_templates"))]
myst_heading_anchors = 4
default_role = "literal"
smartquotes_action = "D"  # Only dashes are converted, so that a copied value such as "digits" is valid.

autodoc_mock_imports = ["stable_baselines3", "tensordict", "torch", "torchrl"]
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_preserve_defaults = True
# `Payoffs` and `payoffs` differ only in case, which some file systems ignore.
autosummary_filename_map = {"compete_env.Payoffs": "compete_env.Payoffs-class"}
napoleon_custom_sections = ["Actions", "Observations", "Rewards", "End", "Infos", "Versions"]
napoleon_use_ivar = True
python_use_unqualified_type_names = True
maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False
copybutton_prompt_text = r">>> |\.\.\. "
copybutton_prompt_is_regexp = True

UNLINKED_PARENTS = (nodes.title, nodes.reference, addnodes.pending_xref)


def expand_source(app, page_name, source):
    """Add what only the site has, so that the Markdown files need no directives."""
    text = source[0]
    path = app.env.doc2path(page_name)
    if page_name == root_doc:
        text += format_navigation(text)
    elif path.with_suffix("").is_dir():
        text += f"\n```{{toctree}}\n:hidden:\n:glob:\n\n{path.stem}/*\n```\n"
    elif path.suffix == ".py":
        text = f"---\norphan: true\n---\n# {path.name}\n\n````python\n{text}````\n"
    source[0] = re.sub(r"(?m)^<!-- specification: (\S+) -->", format_specification, text)


def format_navigation(readme):
    """Return a table of contents for each topic in the README's list of pages."""
    toctrees = []
    for caption, links in re.findall(r"^- \*\*(.+?):\*\*(.+(?:\n  .+)*)", readme.split("## Manual")[1], re.M):
        pages = "\n".join(re.findall(r"\]\((\S+)\.md\)", links))
        toctrees.append(f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n")
    return "".join(toctrees)


def format_specification(match):
    """Return the directive that shows the docstring of the function or class that `match` names."""
    name = match[1]
    return f"```{{eval-rst}}\n.. {get_directive(name)}:: {name}\n   :no-index:\n```"


def get_directive(name):
    """Return the autodoc directive for the object with the dotted `name`."""
    return "autoclass" if inspect.isclass(pkgutil.resolve_name(name)) else "autofunction"


def hide_internal_constructor(app, kind, name, obj, options, signature, return_annotation):
    """Omit the signature of a protocol, or of a class whose instances only the package creates."""
    docstring = obj.__doc__ or ""
    is_internal = "Attributes:" in docstring and "Args:" not in docstring
    if kind == "class" and (is_internal or Protocol in obj.__bases__):
        return "", None
    return None


def use_init_signature(app, kind, name, obj, options, signature, return_annotation):
    """Return the signature of `__init__` for a class that also overrides `__new__`, which Sphinx prefers."""
    if kind != "class" or not {"__new__", "__init__"} <= vars(obj).keys():
        return None
    app.env.current_document.autodoc_annotations.pop(name, None)
    init_signature = inspect_signature(obj.__init__, bound_method=True)
    return stringify_signature(init_signature, show_annotation=False, show_return_annotation=False), None


def shorten_type_names(app, doctree, page_name):
    """Remove the module paths that Sphinx leaves in attribute types, and in a union after a `Literal`."""
    for type_node in doctree.findall(addnodes.literal_emphasis):
        for text in list(type_node.findall(nodes.Text)):
            text.parent.replace(text, nodes.Text(re.sub(r"(?:~|\bcompete_env\.)(?:\w+\.)*", "", text)))


def link_public_names(app, doctree):
    """Link inline code that is a public name, such as `compete` or `ce.KNN()`, to its reference."""
    # On the page of a class or a module, the names of its members are linked too.
    owner = app.env.docname.partition("api/compete_env.")[2].removesuffix("-class")
    scope = {"py:module": "compete_env", "py:class": owner}
    for literal in list(doctree.findall(nodes.literal)):
        match = re.fullmatch(r"(?:ce\.)?([\w.]+)(\(.*\))?", literal.astext())
        # In prose, `env` is a variable or a parameter.
        if match and literal.astext() != "env" and not is_inside(literal, UNLINKED_PARENTS):
            link = addnodes.pending_xref(
                "", literal.deepcopy(), refdomain="py", reftype="obj", reftarget=match[1], **scope
            )
            if re.match(
                "[A-Z][a-z]", match[1]
            ):  # A returned class, such as `MarketEnv`, is found by its last name.
                link["refspecific"] = True
            literal.replace_self(link)


def is_inside(node, node_types):
    return node.parent is not None and (
        isinstance(node.parent, node_types) or is_inside(node.parent, node_types)
    )


def copy_index_page(app, exception):
    if exception is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    directives = {
        name: {member: get_directive(f"compete_env.{name}.{member}") for member in module.__all__}
        for name, module in MODULES.items()
    }
    app.config.autosummary_context = {"directives": directives}
    app.connect("autodoc-process-signature", hide_internal_constructor)
    app.connect("autodoc-process-signature", use_init_signature)
    app.connect("source-read", expand_source)
    app.connect("doctree-read", link_public_names)
    app.connect("doctree-resolved", shorten_type_names)
    app.connect("build-finished", copy_index_page)
