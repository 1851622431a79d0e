"""The little of GitHub's REST API that compilegate uses."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..support.console import notice
from ..support.errors import NetworkError, UsageError
from ..support.secrets import redact

if TYPE_CHECKING:
    import requests

MOST_CHARACTERS = 65_536  # of a comment or a pull request's body
_SETTING = (
    'turn on "Allow GitHub Actions to create and approve pull requests" under Settings, Actions, '
    "General, or set the BUMP_TOKEN secret"
)
_TRIES = 5
_LONGEST_WAIT = 15 * 60


class Uncertain(NetworkError):
    """A write got no clear answer, and may or may not have happened."""


class Refused(UsageError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class GitHub:
    def __init__(self, remote_url: str = "", sleep: Callable[[float], None] = time.sleep) -> None:
        import requests  # late: it takes longer to import than all the rest

        token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
        if not token:
            raise UsageError("talking to GitHub needs a token. Set GITHUB_TOKEN.")
        from_remote = re.search(r"github[\w.-]*[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$", remote_url)
        self.repository = os.environ.get("GITHUB_REPOSITORY") or (
            from_remote[1] if from_remote else ""
        )
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", self.repository):
            raise UsageError(
                "cannot tell which repository this is. Set GITHUB_REPOSITORY=owner/name."
            )
        self._api = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        self._sleep = sleep
        self._session = requests.Session()
        self._session.headers.update(
            {
                "Accept": "application/vnd.github+json",
                "Authorization": f"Bearer {token}",
                "User-Agent": "compilegate",
                "X-GitHub-Api-Version": "2022-11-28",
            }
        )

    def labels(self, number: int) -> list[str]:
        return [label["name"] for label in self._pages(f"issues/{number}/labels")]

    def set_comment(self, number: int, marker: str, body: str) -> str:
        """Create or update the one comment that starts with ``marker``. Returns its address."""

        def find() -> Any:
            comments = self._pages(f"issues/{number}/comments")
            return next(
                (comment for comment in comments if (comment["body"] or "").startswith(marker)),
                None,
            )

        fields = {"body": fitted(f"{marker}\n{body}")}
        return self._upsert(find, f"issues/{number}/comments", "issues/comments/{id}", fields, {})

    def set_pull_request(self, branch: str, base: str, title: str, body: str) -> str:
        """Open a pull request for the branch, or update the open one. Returns its address."""

        def find() -> Any:
            head = f"{self.repository.partition('/')[0]}:{branch}"
            pulls = self._pages("pulls", {"state": "open", "head": head})
            return next((pull for pull in pulls if pull["head"]["ref"] == branch), None)

        fields = {"title": title, "body": fitted(body)}
        return self._upsert(find, "pulls", "pulls/{number}", fields, {"head": branch, "base": base})

    def require_may_open_pull_requests(self, base: str) -> None:
        """A workflow's token may not read the setting, so it also asks for an empty pull request.

        That is refused in any case: with 422 if only its contents are wrong.
        """
        with suppress(Refused):
            settings = self._request("GET", self._url("actions/permissions/workflow")).json()
            if not settings["can_approve_pull_request_reviews"]:
                raise UsageError(f"workflows may not open pull requests here: {_SETTING}.")
            return
        try:
            empty = {"title": "Checking permissions", "head": base, "base": base}
            self._request("POST", self._url("pulls"), json=empty)
        except (Refused, Uncertain) as error:
            if isinstance(error, Refused) and error.status != 422:
                raise

    def _advice(self, status: int, method: str, url: str) -> str:
        if status == 422:
            return "It found the request itself invalid, for the reason above. The token is fine."
        if status == 401:
            return "The token is wrong or has expired. Set GITHUB_TOKEN to one that is valid."
        access = f"The token needs write access to the pull requests of {self.repository}."
        opening = (status, method, url) == (403, "POST", self._url("pulls"))
        return f"{access} In a workflow, also {_SETTING}." if opening else access

    def _upsert(
        self,
        find: Callable[[], Any],
        create: str,
        update: str,
        fields: Mapping[str, str],
        at_first: Mapping[str, str],
    ) -> str:
        for attempt in range(_TRIES):
            if (found := find()) is not None:
                if any(found[key] != value for key, value in fields.items()):
                    self._request("PATCH", self._url(update.format(**found)), json=fields)
                return str(found["html_url"])
            try:
                made = self._request("POST", self._url(create), json={**fields, **at_first})
                return str(made.json()["html_url"])
            except Uncertain:  # look before posting again, or there might be two
                self._sleep(2.0**attempt)
        raise NetworkError("GitHub keeps failing. Try again later.")

    def _url(self, path: str) -> str:
        return f"{self._api}/repos/{self.repository}/{path}"

    def _pages(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[Any]:
        response = self._request(
            "GET", self._url(path), params={**(query or {}), "per_page": "100"}
        )
        yield from response.json()
        while url := response.links.get("next", {}).get("url"):
            if not url.startswith(f"{self._api}/"):
                raise UsageError("GitHub's next page is on another server. Check GITHUB_API_URL.")
            response = self._request("GET", url)
            yield from response.json()

    def _request(self, method: str, url: str, **arguments: Any) -> requests.Response:
        import requests

        for attempt in range(_TRIES):
            try:
                response = self._session.request(method, url, timeout=30, **arguments)
            except requests.RequestException as error:
                problem, wait = type(error).__name__, None
            else:
                if response.ok:
                    return response
                problem = f"{response.status_code} {redact(response.text[:300])}"
                wait = _rate_limit_wait(response, attempt)
                if wait is None and response.status_code < 500:
                    advice = self._advice(response.status_code, method, url)
                    raise Refused(response.status_code, f"GitHub answered {problem}. {advice}")
            if wait is None and method == "POST":
                raise Uncertain(problem)
            wait = 2.0**attempt if wait is None else wait
            if wait > _LONGEST_WAIT or attempt == _TRIES - 1:
                break
            notice(f"GitHub: {problem[:80]}; trying again in {wait:.0f} s")
            self._sleep(wait)
        raise NetworkError(f"GitHub does not answer ({problem}). Try again later.")


def _rate_limit_wait(response: requests.Response, attempt: int) -> float | None:
    """How long GitHub's documentation says to wait; None if this is no rate limit."""
    headers = response.headers
    if headers.get("retry-after", "").isdigit():
        return float(headers["retry-after"])
    if response.status_code not in (403, 429):
        return None
    if headers.get("x-ratelimit-remaining") == "0" and "x-ratelimit-reset" in headers:
        return max(0.0, float(headers["x-ratelimit-reset"]) - time.time()) + 1
    limited = response.status_code == 429 or "rate limit" in response.text.lower()
    return float(60 * 2**attempt) if limited else None


def fitted(body: str, most: int = MOST_CHARACTERS) -> str:
    """Cut at a line, counting bytes, which is never more than GitHub allows."""
    data, note = (
        body.encode(),
        "\n\n*Cut to fit. The run's artifacts have the whole report.*",
    )
    if len(data) <= most:
        return data.decode()
    return data[: most - len(note)].decode(errors="ignore").rpartition("\n")[0] + note
