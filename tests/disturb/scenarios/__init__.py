import importlib
import pkgutil

ALL = {
    scenario.name: scenario
    for module in pkgutil.iter_modules(__path__)
    for scenario in importlib.import_module(f"{__name__}.{module.name}").SCENARIOS
}
