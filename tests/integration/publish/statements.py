"""Every statement of the store, by name."""

import importlib
import pkgutil

from sqlalchemy import Executable

from shiponce.publish import store
from shiponce.publish.store import searches
from shiponce.publish.store.statements import SqlFile

STATEMENTS = {
    f"{module.name}.{name}": value
    for module in pkgutil.iter_modules(store.__path__)
    for name, value in vars(importlib.import_module(f"{store.__name__}.{module.name}")).items()
    if name.isupper() and isinstance(value, Executable | SqlFile)
}
STATEMENTS |= {
    f"{name} backward": searches.BACKWARD[one] for name, one in STATEMENTS.items() if one in searches.BACKWARD
}
