"""Tells a step that a patch broke from one that fails anyway."""

from liger_perf_workflows.lab.experiments import Experiment, R
from liger_perf_workflows.lab.protocol import CudaFailed, ExperimentFailed, Lab


class BrokenByPatch(ExperimentFailed):
    pass


def run_after_the_original(lab: Lab, experiment: Experiment[R]) -> R:
    """For an experiment that has just run without its patch, if it has one."""
    try:
        return lab.run(experiment)
    except ExperimentFailed as failure:
        if experiment.patch and not isinstance(failure, CudaFailed):
            raise BrokenByPatch(str(failure)) from failure
        raise
