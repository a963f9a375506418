"""Requirements that the environment breaks."""


def install(project, name, version, *requires, source=""):
    project.write(f"site-packages/{name}/__init__.py", source)
    lines = [f"Name: {name}", *(f"Requires-Dist: {each}" for each in requires), "", "Requires-Dist: grid>9"]
    project.write(f"site-packages/{name}-{version}.dist-info/METADATA", "\n".join(lines))
    project.write(f"site-packages/{name}-{version}.dist-info/RECORD", f"{name}/__init__.py,,\n")


def test_only_those_of_packages_on_the_stack(project, mode):
    unmet = ['grid>3; extra == "fast"', 'grid>3; python_version < "3"', 'grid>3; sys_platform == "aix"', "absent>1"]
    source = "from native import lib\ndef load(): lib.parse_block(8)"
    install(project, "mesh", "1.0", "Grid (<2,>=1.2)", "grid>=2", "not a requirement>", *unmet, source=source)
    install(project, "grid", "2.1")
    install(project, "bystander", "1.0", "grid<1", "mesh>2")
    project.write("test_it.py", "import mesh\ndef test_it(): mesh.load()")

    result = project.run("pytest", "test_it.py", options=mode, env={"PYTHONPATH": str(project.path / "site-packages")})

    assert result.death["broken_requirements"] == [
        {"package": "mesh", "version": "1.0", "requirement": "grid<2,>=1.2", "dependency": "grid", "installed": "2.1"}
    ]
    assert " mesh 1.0 requires grid<2,>=1.2, but 2.1 is installed." in result.stderr
