"""A workflow for the tests to install. It turns a to-do file into a package of test stubs."""
