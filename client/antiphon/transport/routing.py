"""Chooses a model for a call, where the LM addresses lead to several."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from antiphon.errors import Denied, Error, InvalidInput, Mismatch, Reason, Unavailable
from antiphon.transport.identity import is_same_codec, is_same_model, is_same_shape
from antiphon.transport.replicas import Connector, Replicas, Result, summarise
from antiphon.transport.servers import Server
from antiphon.v1 import lm_pb2

LmInfo: TypeAlias = lm_pb2.LmServiceGetInfoResponse
_Listing: TypeAlias = tuple[str, LmInfo]  # an address, and a model that answers there


@dataclass(frozen=True)
class Need:
    """What a call asks of a model."""

    job: str  # for messages, as in "no model can transcribe"
    example: str  # a model that can do it, and that runs on any machine
    preferences: Sequence[Callable[[LmInfo], object]]  # tried in order, until a model passes one
    name: str | None = None

    def among(self, is_allowed: Callable[[LmInfo], bool]) -> "Need":
        def both(prefers: Callable[[LmInfo], object]) -> Callable[[LmInfo], object]:
            return lambda model: is_allowed(model) and prefers(model)

        return replace(self, preferences=list(map(both, self.preferences)))


@dataclass(frozen=True)
class Route:
    """A chosen model, and a `Connector` that reaches only its replicas."""

    info: LmInfo
    replicas: Connector
    # During a rollout, one address has both old and new weights. Either may serve a new call.
    addresses: frozenset[str] = frozenset()
    name: str | None = None  # that the caller gave

    @property
    def resume_timeout(self) -> float:
        return self.replicas.resume_timeout

    async def connect(
        self, use: Callable[[Server], Awaitable[Result]], leaving: Server | None = None
    ) -> Result:
        async def use_if_fit(server: Server) -> Result:
            info = server.info
            is_successor = server.address in self.addresses and is_named(info, self.name)
            if not (
                (is_successor or is_same_model(info, self.info))
                and is_same_shape(info, self.info)
                and is_same_codec(info.codec, self.info.codec)
            ):
                raise Mismatch(f"{server} serves another model")
            return await use(server)

        return await self.replicas.connect(use_if_fit, leaving)


class Router:
    """Chooses the model for each call.

    It remembers what each address last served. So a call for a model that is down fails, and does
    not go to another model.
    """

    def __init__(self, replicas: Replicas) -> None:
        self.replicas = replicas
        self._seen: dict[str, list[LmInfo]] = {address: [] for address in replicas.addresses}

    @property
    def models(self) -> list[LmInfo]:
        """Every model that has been seen, whether or not it is up."""
        return self._distinct(self._listings)

    @property
    def has_unknown_address(self) -> bool:
        """Whether any address has never answered, and so might serve any model."""
        return not all(self._seen.values())

    async def describe(self) -> list[LmInfo]:
        """A new description of each model that is up, in the order of the addresses."""
        try:
            servers = await self.replicas.reach()
        except Unavailable as failure:
            raise _with_advice(failure, "talk", "demo") from None
        self._remember(servers)
        return self._distinct([(server.address, server.info) for server in servers])

    async def route(self, need: Need) -> Route:
        """A lone model is chosen even if it is unfit, since the call can say best what it lacks."""
        found = await self.replicas.discover()

        def usable() -> list[Server]:
            self._remember(found.answered)
            wanted = self._candidates(need)
            return [s for s in found.answered if any(s.info is info for _, info in wanted)]

        await found.settle(usable)
        if servers := usable():
            candidates = self._candidates(need)
            if any(_are_rivals(*pair) for pair in itertools.combinations(candidates, 2)):
                rivals = list_models(self._distinct(candidates))
                raise InvalidInput(f"several models can {need.job}: {rivals}. Choose one by name")
            roomiest = max(servers, key=lambda server: server.room)
            info = self._named_apart((roomiest.address, roomiest.info))
            return Route(info, self.replicas, frozenset(at for at, _ in candidates), need.name)
        named = f"named {need.name[:80]!r} " if need.name else ""
        lack = f"no model {named}can {need.job}; those at hand are {list_models(self.models)}"
        if found.failures:
            failure = summarise(found.failures)
            if isinstance(failure, Denied) or not found.answered:
                raise _with_advice(failure, need.job, need.example)
            raise Unavailable(f"{failure}. Without it, {lack}")
        if len(self.models) > 1 or not is_named(self.models[0], need.name):
            raise InvalidInput(lack)
        return Route(self.models[0], self.replicas)

    def _remember(self, servers: list[Server]) -> None:
        for address in {server.address for server in servers}:
            self._seen[address] = [server.info for server in servers if server.address == address]

    def _candidates(self, need: Need) -> list[_Listing]:
        named = [listing for listing in self._listings if is_named(listing[1], need.name)]
        fitting = ([one for one in named if fits(one[1])] for fits in need.preferences)
        return next(filter(None, fitting), [])

    @property
    def _listings(self) -> list[_Listing]:
        return [(address, info) for address, infos in self._seen.items() for info in infos]

    def _distinct(self, listings: list[_Listing]) -> list[LmInfo]:
        """One description of each model, leaving out those of its other replicas."""
        models: dict[str, LmInfo] = {}
        for info in map(self._named_apart, listings):
            models.setdefault(info.model, info)
        return list(models.values())

    def _named_apart(self, listing: _Listing) -> LmInfo:
        """A description whose `model` is the first of its names that no other model has."""
        info, rivals = LmInfo(), [one[1] for one in self._listings if _are_rivals(one, listing)]
        info.CopyFrom(listing[1])
        taken = {name.casefold() for rival in rivals for name in _names(rival)}
        info.model = next((n for n in _names(info) if n.casefold() not in taken), info.model)
        return info


def is_named(info: LmInfo, name: str | None) -> bool:
    """Whether a model has this name, with or without its owner's. None stands for any."""
    wanted = f"/{name}".casefold()
    return name is None or any(f"/{own}".casefold().endswith(wanted) for own in _names(info))


def _names(info: LmInfo) -> list[str]:
    """Checkpoints often share a name, such as `final`, so each has longer ones too."""
    return list(filter(None, [info.model, info.folder, f"{info.model}@{info.fingerprint[:8]}"]))


def kind_name(info: LmInfo) -> str:
    return lm_pb2.ModelKind.Name(info.kind).removeprefix("MODEL_KIND_").lower().replace("_", " ")


def _are_rivals(first: _Listing, second: _Listing) -> bool:
    """Whether they are two models. Two of one kind at one address are a rollout, and are not."""
    is_rollout = first[0] == second[0] and first[1].kind == second[1].kind
    return not (is_rollout or is_same_model(first[1], second[1]))


def _with_advice(failure: Error, job: str, example: str) -> Error:
    if failure.reason is not Reason.NO_SERVER:
        return failure
    advice = f"To {job}, try `antiphon serve --model {example}`"
    return Unavailable(f"{failure}. {advice}", reason=failure.reason)


def list_models(models: list[LmInfo]) -> str:
    return ", ".join(f"{info.model} ({kind_name(info)})" for info in models)
