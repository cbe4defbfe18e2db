"""Running experiments, and reading their reports."""

import inspect
import secrets
import threading
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import islice

from msgspec.structs import replace

from convlog.domain import values
from convlog.errors import InvalidInputError, NotFoundError
from convlog.experiments import choosing, reports, running, trials
from convlog.experiments.plans import Catalogue, ExperimentInfo, Place, Plan, Settings
from convlog.experiments.reports import Experiment
from convlog.experiments.requests import Change
from convlog.experiments.sending import Sender
from convlog.experiments.trials import Check, Means
from convlog.projecting.summaries import Summaries
from convlog.repository.tenant import Tenant
from convlog.search.methods import Searching

_MOST_AT_A_TIME, _MOST_HITS = 512, 2**20


class Experiments(Searching, Summaries):
    def experiment(
        self,
        client: object,
        *,
        name: str | None = None,
        sessions: str | Iterable[str] | None = None,
        search: str | None = None,
        phrase: str | None = None,
        feedback: str | None = None,
        min_score: float | None = None,
        max_score: float | None = None,
        user: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        api: str | None = None,
        limit: int | None = None,
        model: str | None = None,
        instructions: str | None = None,
        change: Change | None = None,
        check: Check | None = None,
        judge: str | None = None,
        judge_model: str | None = None,
        judge_client: object = None,
        concurrency: int = 8,
        resend: bool = False,
        dry_run: bool = False,
        progress: Callable[[int, int], object] | None = None,
        stop: threading.Event | None = None,
        actor: str | None = None,
    ) -> Experiment:
        """Send recorded calls again with a change, each in a trial fork, and check the answers. No tool is run.

        `client` is a sync client, or a function from an API's name to one. `change(request)` edits a request's JSON,
        `check(before, after)` gets both calls, and `judge` is a criterion for `judge_model`. `progress(done, total)` is
        first called before anything is sent or stored. A `name` that was used resumes that experiment. A call that may
        have been billed is sent again only with `resend`.
        """
        settings = Settings(
            model=values.optional_name(model, "model"),
            instructions=_text(instructions, "instructions"),
            change=_name_of(change, "change"),
            check=_name_of(check, "check"),
            judge=_text(judge, "judge"),
            judge_model=values.optional_name(judge_model, "judge_model"),
        )
        if (judge is None) != (judge_model is None):
            raise InvalidInputError("a judge needs both a criterion, `judge`, and a `judge_model`")
        if values.whole(concurrency, "concurrency", 1) > _MOST_AT_A_TIME:
            raise InvalidInputError(f"concurrency may be at most {_MOST_AT_A_TIME}")
        _name_of(progress, "progress")
        limit = None if limit is None else values.whole(limit, "limit", 1)
        resend, dry_run = values.flag(resend, "resend"), values.flag(dry_run, "dry_run")
        actor, now = values.optional_name(actor, "actor"), datetime.now(UTC)
        name = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}" if name is None else values.name(name, "name")

        tenant, catalogue = self._catalogue()
        plan, fresh = catalogue.plan(name, settings, trials.code_of(change), now, actor), set[Place]()
        found = [self._found(search, phrase, user)] if _any_given(search, phrase) else []
        found += (
            [self._rated(feedback, min_score, max_score, user)] if _any_given(feedback, min_score, max_score) else []
        )
        if found or _any_given(sessions, user, since, until, api, limit):
            user, api = values.optional_name(user, "user"), values.optional_name(api, "api")
            choice = choosing.Choice(_session_ids(sessions), user, *values.period(since, until), api, found)
            plan, fresh = _extended(plan, choosing.choose(tenant, choice), limit)
        elif not plan.places:
            raise InvalidInputError("choose the calls by sessions, search, feedback, user, time or limit")
        if not plan.places:
            raise NotFoundError("no recorded call meets all of those conditions")
        if dry_run:
            return self._report(plan)

        clients, judging = running.clients_for(plan.apis, client), None
        if judge is not None:
            judging = running.judge_for(clients[plan.apis[0]] if judge_client is None else judge_client)
        sender, total = Sender(concurrency, stop or threading.Event()), len(plan.places)
        tell = progress or (lambda _done, _total: None)
        tell(0, total)
        if fresh:
            catalogue.save(plan)
        means = Means(sender, clients, judging, change, check, trials.code_of(check), resend, actor)
        listed = trials.of_plan(self._ref, plan, self._plugins)
        cases = running.run(listed, fresh, means, concurrency, lambda done: tell(done, total))
        report = reports.report(plan.info, cases, sender.ended or ("it was told to stop" if sender.stopped else None))
        catalogue.note_run(name, report.counts, actor)
        return report

    def experiments(self) -> list[ExperimentInfo]:
        """The tenant's experiments, newest first."""
        return self._catalogue()[1].all() if self._ref.find() else []

    def experiment_report(self, name: str) -> Experiment:
        """An experiment's report as it stands now, without the sessions that were deleted or erased since."""
        name = values.name(name, "name")
        if not (plan := self._ref.find() and self._catalogue()[1].find(name)):
            raise NotFoundError(f"there is no experiment {name!r} in tenant {self._ref.name!r}")
        return self._report(plan)

    def _catalogue(self) -> tuple[Tenant, Catalogue]:
        if (tenant := self._ref.find()) is None:
            raise NotFoundError(f"tenant {self._ref.name!r} has no recorded calls")
        return tenant, Catalogue(self._ref, tenant, self._plugins)

    def _report(self, plan: Plan) -> Experiment:
        listed = trials.of_plan(self._ref, plan, self._plugins)
        return reports.report(plan.info, [trial.read() if trial else None for _, trial in listed])

    def _found(self, search: str | None, phrase: str | None, user: str | None) -> choosing.Messages:
        hits = self.search(search or "", phrase=phrase, user=user, limit=_MOST_HITS)
        return _by_session((hit.session, hit.version) for hit in hits)

    def _rated(self, name: str | None, least: float | None, most: float | None, user: str | None) -> choosing.Messages:
        """The messages whose feedback fits, newest first. Feedback with no score meets no limit on the score."""
        if not all(bound is None or isinstance(bound, int | float) for bound in (least, most)):
            raise InvalidInputError("min_score and max_score must be numbers")
        return _by_session(
            (given.session, given.call or given.message)
            for given in reversed(self.feedback(name=name, user=user))
            if (least is None or (given.score is not None and given.score >= least))
            and (most is None or (given.score is not None and given.score <= most))
        )


def _session_ids(sessions: str | Iterable[str] | None) -> list[str] | None:
    listed = sessions if isinstance(sessions, Iterable) and not isinstance(sessions, str) else [sessions]
    return None if sessions is None else [values.name(id, "each of sessions") for id in listed]


def _any_given(*conditions: object) -> bool:
    return any(condition is not None for condition in conditions)


def _extended(plan: Plan, chosen: Iterable[tuple[Place, str]], limit: int | None) -> tuple[Plan, set[Place]]:
    """The plan with the chosen calls that it lacks, up to `limit` in all, and those calls."""
    known, places, apis = {place[:2] for place in plan.places}, list(plan.places), set(plan.apis)
    new = ((place, api) for place, api in chosen if place[:2] not in known)
    for place, api in islice(new, None if limit is None else max(limit - len(places), 0)):
        known.add(place[:2])
        places.append(place)
        apis.add(api)
    extended = plan._replace(info=replace(plan.info, calls=len(places)), places=places, apis=sorted(apis))
    return extended, set(places[len(plan.places) :])


def _by_session(messages: Iterable[tuple[str | None, int]]) -> choosing.Messages:
    found: dict[str, set[int]] = {}
    for session, version in messages:
        if session is not None:
            found.setdefault(session, set()).add(version)
    return found


def _text(value: object, what: str) -> str | None:
    if value is not None and not (isinstance(value, str) and value.strip()):
        raise InvalidInputError(f"{what} must be a string that is not blank")
    return value and values.mend(value)


def _name_of(function: object, what: str) -> str | None:
    if function is None:
        return None
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise InvalidInputError(f"{what} must be a function that is not async")
    return str(getattr(function, "__name__", type(function).__name__))
