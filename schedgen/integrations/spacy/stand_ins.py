"""Stand-ins for `nlp.update`, through which callbacks reach into an update."""

from __future__ import annotations

from typing import Any


class Update:
    """Takes the place of `nlp.update` until it is removed. Several may be stacked."""

    shadowed: Any

    def __init__(self, nlp: Any) -> None:
        self.nlp, self.active = nlp, True
        below = vars(nlp).get("update")
        while isinstance(below, Update):  # one of this kind is left from an earlier run
            if type(below) is type(self):
                below.remove()
            below = below.shadowed
        self.shadowed, self.update = vars(nlp).get("update"), nlp.update
        nlp.update = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs) if self.active else self.update(*args, **kwargs)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def remove(self) -> None:
        self.active = False
        while isinstance(top := vars(self.nlp).get("update"), Update) and not top.active:
            del self.nlp.update
            if top.shadowed is not None:
                self.nlp.update = top.shadowed

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled pipeline gets its plain method back, and so needs no schedgen."""
        return getattr, (self.nlp, "update")


class DropoutUpdate(Update):
    """Replaces `drop`. A rate set on the models would be overwritten by each update."""

    drop = 0.0

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self.update(*args, **{**kwargs, "drop": self.drop})
