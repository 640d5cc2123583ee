"""R's rule for coding the factors in a term, and what follows from it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fastols.formula.terms import Formula, Term, term_label
from fastols.formula.variables import Variable


@dataclass(frozen=True)
class CodedTerm:
    """A term, with the factors that lose their first level in it and those that keep all."""

    variables: Term
    contrasted: frozenset[Variable]
    complete: frozenset[Variable]

    @property
    def label(self) -> str:
        """Its name in tables."""
        return term_label(self.variables)

    @property
    def required(self) -> frozenset[Variable]:
        """What a term must have for this one's columns to take part in it."""
        return frozenset(self.variables) - self.complete


INTERCEPT = CodedTerm((), frozenset(), frozenset())


def code_terms(formula: Formula, factors: Collection[Variable]) -> list[CodedTerm]:
    """A formula's terms, with the coding of their factors.

    A factor loses its first level if the term without it is empty or inside an earlier term.
    With no intercept, the first factor keeps all its levels.
    """
    coded = []
    holding: dict[Variable, set[int]] = {}  # The earlier terms that hold each variable.
    first_keeps_all = not formula.has_constant
    for position, term in enumerate(formula.terms):
        present = [variable for variable in term if variable in factors]
        contrasted = set()
        for factor in present:
            others = [holding.get(other, set()) for other in term if other != factor]
            if not first_keeps_all and (not others or set.intersection(*others)):
                contrasted.add(factor)
            first_keeps_all = False
        coded.append(CodedTerm(term, frozenset(contrasted), frozenset(present) - contrasted))
        for variable in term if factors else ():
            holding.setdefault(variable, set()).add(position)
    return coded


def measured_from_baseline(
    factor: Variable, term: CodedTerm, terms: Sequence[CodedTerm]
) -> set[CodedTerm]:
    """The terms whose coefficients rest on the baseline of a factor that ``term`` contrasts.

    Beside the term itself, they are those that hold the baseline's own effect: the ones whose
    columns take part in the term without the factor.
    """
    rest, required = set(term.variables) - {factor}, term.required - {factor}
    holders = (
        other for other in terms if other.required <= rest and required <= set(other.variables)
    )
    return {term, *holders}
