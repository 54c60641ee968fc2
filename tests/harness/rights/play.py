"""Sends a case's request at each version as each kind of user, and judges the answers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import count, product
from typing import NamedTuple

from harness.codec import Message, schema
from harness.link import Link
from harness.logins import Exchange, plain
from harness.rights.answers import errors, renamed, text
from harness.rights.case import CASES, Case, Outcome
from harness.rights.grants import Grant, Kind
from harness.rights.state import changes, state
from harness.rights.target import CONTENT, SECRET, Target
from harness.waiting import wait_for
from harness.wire import OPEN, Access

NO_LOGIN, HALF_A_LOGIN, NO_RIGHTS = "no login", "half a login", "no rights"

_ILLEGAL_SASL_STATE = 34


class Trial(NamedTuple):
    version: int
    who: str


@dataclass
class Result:
    answers: dict[Trial, Message] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


class _User(NamedTuple):
    who: str
    grant: Grant
    expected: Outcome


def play(case: Case, served: range, hidden: Target) -> Result:
    with ExitStack() as links:
        return _Play(case, case.versions(served), hidden, links).run()


def _lacking(case: Case) -> Iterator[_User]:
    """The last kind shows that no other right will do in place of the one that is needed."""
    if case.needs:
        yield _User(NO_RIGHTS, Grant(), case.needs[0].refusal)
    for need in case.needs:
        if others := tuple(other.rights[0] for other in case.needs if other is not need):
            yield _User(f"without {need}", Grant(others), need.refusal)
        yield _User(f"all but {need}", Grant.all_but(*need.rights), need.refusal)


def _entitled(case: Case) -> Iterator[_User]:
    for rights in product(*(need.rights for need in case.needs)):
        who = f"with {' and '.join(map(str, rights))}" if rights else NO_RIGHTS
        yield _User(who, Grant(rights), case.allowed)


def _outcome(answer: Message) -> set[Outcome]:
    return {*errors(answer)} or {0 if answer["outcome"] == "answered" else answer["outcome"]}


class _Play:
    def __init__(self, case: Case, versions: list[int], hidden: Target, links: ExitStack) -> None:
        self._case = case
        self._versions = versions
        self._hidden = hidden
        self._admin = hidden.admin
        self._is_highwater = self._admin.cluster.system.name == "highwater"
        self._cleanup = links
        self._result = Result()
        self._numbers = count()
        self._tag = f"case{CASES.index(case):03}"
        self._target = self._new_target()
        self._absent = Target(self._admin, self._tag.replace("case", "none"), 0, hidden)

        self._lacking, self._entitled = list(_lacking(case)), list(_entitled(case))
        grants = list(dict.fromkeys(user.grant for user in self._lacking + self._entitled))
        users = self._admin.grant(self._tag, grants)
        self._links = {grant: self._link(plain(user)) for grant, user in users.items()}

    def run(self) -> Result:
        request = self._case.request(self._target)
        targets = [self._target, self._absent, self._hidden]
        before, hidden_before = state(self._admin, targets), self._hidden_state()

        for version in self._versions:
            self._without_login(version, request)
            # Kafka sends an empty answer before it closes, which may have no room for an error.
            if self._is_highwater:
                self._during_login(version, request)
            for user in self._lacking:
                self._refused(version, user, request)
        self._admin.settle()
        self._require_none("a refusal made a change", changes(before, state(self._admin, targets)))

        # The first of these goes to the same target, which shows that `state` sees a change.
        for number, (version, user) in enumerate(product(self._versions, self._entitled)):
            is_spent = number > 0 and self._case.changes
            self._allowed(version, user, self._new_target() if is_spent else self._target)
            if number == 0 and self._case.changes:
                # A topic is created automatically after the answer, so `settle` can overtake it.
                wait_for(
                    "the allowed request to change something",
                    lambda: changes(before, state(self._admin, targets)),
                )

        for version in self._versions:
            self._beside_hidden(version)
        self._admin.settle()
        self._require_none("something hidden changed", changes(hidden_before, self._hidden_state()))
        return self._result

    def _without_login(self, version: int, request: Message) -> None:
        trial = Trial(version, NO_LOGIN)
        with closing(Link(self._admin.cluster.address, "client", OPEN)) as link:
            answer = self._send(link, trial, request)
        self._expect(trial, answer, self._case.before_login)
        self._expect_no_leak(trial, Grant(), request, answer, self._target_secrets(Grant()))

    def _during_login(self, version: int, request: Message) -> None:
        trial = Trial(version, HALF_A_LOGIN)
        handshake = Access(log_in=lambda connection: Exchange(connection, "PLAIN"))
        with closing(Link(self._admin.cluster.address, "client", handshake)) as link:
            answer = self._ask(link, version, request)
            if self._case.during_login is not None:
                self._expect(trial, answer, self._case.during_login)
            elif not _outcome(answer) <= {"closed", _ILLEGAL_SASL_STATE}:
                self._fault(trial, f"the answer is {answer}")
        self._expect_no_leak(trial, Grant(), request, answer, self._target_secrets(Grant()))

    def _refused(self, version: int, user: _User, request: Message) -> None:
        trial, link = Trial(version, user.who), self._links[user.grant]
        answer = self._send(link, trial, request)
        self._expect(trial, answer, user.expected)
        self._expect_no_leak(trial, user.grant, request, answer, self._target_secrets(user.grant))
        if user.who == NO_RIGHTS:
            tags = self._tag, self._absent.tag
            other = renamed(self._ask(link, version, renamed(request, *tags)), *reversed(tags))
            # Kafka's messages tell one request from the next.
            if other != answer if self._is_highwater else errors(other) != errors(answer):
                self._fault(trial, f"what exists gets {answer}, and what does not gets {other}")

    def _allowed(self, version: int, user: _User, target: Target) -> None:
        trial, request = Trial(version, user.who), self._case.request(target)
        answer = self._send(self._links[user.grant], trial, request)
        self._expect(trial, answer, user.expected)
        self._expect_no_leak(trial, user.grant, request, answer)
        if (shown := self._shown(target)) and shown not in text(answer):
            self._fault(trial, f"{shown!r} is missing from {answer}")
        if self._case.is_local:
            del self._result.answers[trial]

    def _beside_hidden(self, version: int) -> None:
        """A right on one resource of a request must not carry over to the next."""
        user = self._entitled[0]
        for need in self._case.needs:
            kind = need.rights[0].kind
            self._target.beside = kind
            body = self._encode(version, self._case.request(self._target))
            self._target.beside = None
            if not any(name in body for name in self._hidden_names()):
                continue

            target = self._new_target() if self._case.changes else self._target
            target.beside = kind
            trial = Trial(version, f"beside a hidden {kind.name.lower()}")
            request = self._case.request(target)
            target.beside = None
            answer = self._send(self._links[user.grant], trial, request)
            expected = list(self._case.beside_hidden or [need.refusal])
            found: list[Outcome] = [*(errors(answer) or _outcome(answer))]
            if found != expected:
                self._fault(trial, f"expected {expected}, but the answer is {answer}")
            self._expect_no_leak(trial, user.grant, request, answer)

    def _expect(self, trial: Trial, answer: Message, expected: Outcome) -> None:
        for pattern, instead in self._case.in_highwater.items():
            if self._is_highwater and fnmatchcase(trial.who, pattern):
                expected = instead
        if _outcome(answer) != {expected}:
            self._fault(trial, f"expected {expected}, but the answer is {answer}")

    def _expect_no_leak(
        self,
        trial: Trial,
        grant: Grant,
        request: Message,
        answer: Message,
        more: Sequence[bytes] = (),
    ) -> None:
        """An answer may repeat what was asked, but for a password."""
        is_all_listed = self._case.lists_all and grant.reaches(Kind.CLUSTER) and not more
        secrets = [*more, *([] if is_all_listed else self._hidden_names())]
        body, said = self._encode(trial.version, request), text(answer)
        for secret in [SECRET, *(secret for secret in secrets if secret not in body)]:
            if secret in said:
                self._fault(trial, f"{secret!r} is given away in {answer}")

    def _hidden_names(self) -> list[bytes]:
        hidden = self._hidden
        names = [kind.prefix(hidden.tag) for kind in Kind] + [hidden.user_name]
        return [hidden.topic.id, *(name.encode() for name in names)]

    def _target_secrets(self, grant: Grant) -> list[bytes]:
        names = [kind.prefix(self._tag) for kind in Kind if not grant.reaches(kind)]
        secrets = [name.encode() for name in (CONTENT, self._target.user_name, *names)]
        if not grant.reaches(Kind.TOPIC):
            secrets += [id_ for id_, name in self._admin.topic_names.items() if self._tag in name]
        return secrets + [shown for shown in [self._shown(self._target)] if shown]

    def _shown(self, target: Target) -> bytes:
        shown = self._case.shows(target) if self._case.shows else b""
        return shown.encode() if isinstance(shown, str) else shown

    def _hidden_state(self) -> dict[str, object]:
        """Leaves out what the whole cluster shares."""
        seen = state(self._admin, [self._hidden])
        del seen["DescribeClientQuotas"]
        results = seen["DescribeConfigs"]["results"]
        seen["DescribeConfigs"] = [it for it in results if it["resource_type"] == Kind.TOPIC]
        return seen

    def _new_target(self) -> Target:
        return Target(self._admin, self._tag, next(self._numbers), self._hidden)

    def _link(self, access: Access) -> Link:
        link = Link(self._admin.cluster.address, "client", access)
        return self._cleanup.enter_context(closing(link))

    def _encode(self, version: int, request: Message) -> bytes:
        return schema(f"{self._case.api}Request").encode(version, request)

    def _ask(self, link: Link, version: int, request: Message) -> Message:
        api = self._case.api
        sent = link.send(api, version, self._encode(version, request))
        return (
            link.receive_nothing() if request.get("acks") == 0 else link.receive(api, version, sent)
        )

    def _send(self, link: Link, trial: Trial, request: Message) -> Message:
        """Also keeps the answer, to be compared with the other system's."""
        assert trial not in self._result.answers, f"{trial} is not unique"
        self._result.answers[trial] = self._ask(link, trial.version, request)
        return self._result.answers[trial]

    def _fault(self, trial: Trial, what: str) -> None:
        self._result.faults.append(f"version {trial.version}, {trial.who}: {what}")

    def _require_none(self, what: str, found: list[str]) -> None:
        self._result.faults += [f"{what}: {change}" for change in found]
