"""Runs a command until it dies, to have a death to study."""

import dataclasses
from collections.abc import Sequence
from itertools import cycle

from msgspec.structs import replace

from whydied.experiment.inquiry import Inquiry
from whydied.experiment.provokers import PROVOKERS
from whydied.experiment.target import Target, target_from_run
from whydied.experiment.trials.lab import Cursor, Lab, Standing
from whydied.experiment.workload import whole
from whydied.model import InputError
from whydied.model.trial import Known
from whydied.search.oracle import PATIENCE
from whydied.store.run import load_run
from whydied.store.store import Store

_PLAIN_RUNS = 8


def catch(inquiry: Inquiry, provokers: Sequence[str] = ()) -> bool:
    """Gives the inquiry's target a death, if one comes. The provoker that brought it is the first to be tried again."""
    if inquiry.target.death is not None:
        return True
    lab, plain = inquiry.lab, inquiry.target.trial()
    inquiry.study(run_until_death(lab, inquiry.target, inquiry.store, provokers))
    if (death := inquiry.target.death) is None:
        return False
    for name in provokers:
        if (spec := PROVOKERS[name].apply(plain)) != plain and any(trial.kept for trial in lab.trials_of(spec)):
            lab.say(f"It died with {name}.")
            workload = replace(whole(inquiry.target), provokers=(name,))
            inquiry.earlier = Known(fingerprint=death.fingerprint, workload=workload, death=death)
    return True


def run_until_death(lab: Lab, target: Target, store: Store, provokers: Sequence[str] = ()) -> Target:
    """The target with its death, or unchanged if none came. After some runs, every second has one of `provokers`."""
    if target.death is not None:
        return target
    lab.say("Running the command until something dies.")
    spec, cursor = replace(target.trial(), keep_in=str(store.root)), Cursor("first death")
    turns = cycle([each for name in provokers for each in (PROVOKERS[name].apply(spec), spec)] or [spec])
    with lab.until_stopped():
        lab.believe = lambda: Standing("no death yet")
        for number in range(PATIENCE):
            (trial,) = lab.run([spec if number < _PLAIN_RUNS else next(turns)], cursor)
            if trial.deaths and trial.kept is None:
                raise InputError(
                    f"Cannot store the run in {store.root}. Set WHYDIED_DIR to a folder that can be written."
                )
            if trial.kept is not None:
                caught = target_from_run(load_run(store.find(trial.kept)), target.spec)
                # The stored command is masked, and a stored run's trials do not keep going.
                given = target.spec
                run = replace(caught.spec, command=given.command, survival=given.survival, conditions=given.conditions)
                return dataclasses.replace(caught, given=replace(target.given, run=run, directory=caught.directory))
    return target
