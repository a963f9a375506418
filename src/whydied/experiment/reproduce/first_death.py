"""Runs a command until it dies, to have a death to study."""

import dataclasses

from msgspec.structs import replace

from whydied.experiment.inquiry import Inquiry
from whydied.experiment.target import Target, target_from_run
from whydied.experiment.trials.lab import Cursor, Lab, Standing
from whydied.model import InputError
from whydied.search.oracle import PATIENCE
from whydied.store.run import load_run
from whydied.store.store import Store


def catch(inquiry: Inquiry) -> bool:
    """Gives the inquiry's target a death, if one comes."""
    if inquiry.target.death is None:
        inquiry.study(run_until_death(inquiry.lab, inquiry.target, inquiry.store))
    return inquiry.target.death is not None


def run_until_death(lab: Lab, target: Target, store: Store) -> Target:
    """The target with its death, or unchanged if none came."""
    if target.death is not None:
        return target
    lab.say("Running the command until something dies.")
    spec, cursor = replace(target.trial(), keep_in=str(store.root)), Cursor("first death")
    with lab.until_stopped():
        lab.believe = lambda: Standing("no death yet")
        for _ in range(PATIENCE):
            (trial,) = lab.run([spec], cursor)
            if trial.deaths and trial.kept is None:
                raise InputError(
                    f"Cannot store the run in {store.root}. Set WHYDIED_DIR to a folder that can be written."
                )
            if trial.kept is not None:
                caught = target_from_run(load_run(store.find(trial.kept)), target.spec)
                # The stored command is masked, and a stored run's trials do not keep going.
                run = replace(caught.spec, command=target.spec.command, survival=target.spec.survival)
                return dataclasses.replace(caught, given=replace(target.given, run=run, directory=caught.directory))
    return target
