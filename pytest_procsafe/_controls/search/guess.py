"""What the search tries."""

from dataclasses import dataclass, field

from pytest_procsafe._controls.proof import Proof
from pytest_procsafe._controls.sabotages.kinds import Sabotage
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._controls.trial.trial import When


@dataclass(frozen=True)
class Guess:
    """A sabotage, and when to start it. Guesses are equal if their trials would be."""

    sabotage: Sabotage = field(compare=False)
    proof: Proof
    account: str
    when: When
    after: AssertionKey | None = None
    target: str = ""  # the dotted name of the function that it breaks, if that is one
    code: str = ""  # for a marker, if there can be one
    spares_fixtures: bool = False  # they ran the code that it breaks, and got the true answer
