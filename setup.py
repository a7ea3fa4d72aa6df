from setuptools import find_packages, setup

# models/ lies at the top of a clone, but an install must not claim so common a name.
setup(
    packages=[*find_packages(include=["autograd_bench*"]), "autograd_bench.models"],
    package_dir={"autograd_bench.models": "models"},
)
