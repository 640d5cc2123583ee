"""A few models, taken one at a time."""

import numpy as np

from fastols.results.catalogue import Catalogue


def singles(catalogue: Catalogue) -> list[Catalogue]:
    """A catalogue for each model, in the order of the tables."""
    parts = catalogue.parts
    places = [(part, model) for part in parts for model in range(part.size)]
    places.sort(key=lambda place: place[0].group[place[1]])
    return [
        catalogue.of_models([np.array([model] * (part is own), int) for part in parts], {"status"})
        for own, model in places
    ]
