"""The backward functions of the built-in ops, by topic. Importing this package registers them."""

import importlib
import pkgutil
from functools import partial

from tape import registry

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    if _module.ispkg:  # the subpackage needs SciPy
        registry.on_first_miss.append(partial(importlib.import_module, _module.name))
    else:
        importlib.import_module(_module.name)
