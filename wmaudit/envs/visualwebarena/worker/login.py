"""Logging in to the benchmark's accounts, and telling whether a login still holds."""

from collections.abc import Callable
from typing import NamedTuple

from playwright.sync_api import BrowserContext, Locator, Page
from traffic import SiteError
from upstream import ACCOUNTS, CLASSIFIEDS, REDDIT, SHOPPING


class Login(NamedTuple):
    form_url: str
    fields: Callable[[Page], tuple[Locator, Locator]]
    button: str
    private_url: str
    """Without a login it redirects, or lacks the keyword."""
    keyword: str


LOGINS = {
    "shopping": Login(
        f"{SHOPPING}/customer/account/login/",
        lambda page: (page.get_by_label("Email", exact=True), page.get_by_label("Password", exact=True)),
        "Sign In",
        f"{SHOPPING}/wishlist/",
        "",
    ),
    "reddit": Login(
        f"{REDDIT}/login",
        lambda page: (page.get_by_label("Username"), page.get_by_label("Password")),
        "Log in",
        f"{REDDIT}/user/{ACCOUNTS['reddit']['username']}/account",
        "Delete",
    ),
    "classifieds": Login(
        f"{CLASSIFIEDS}/index.php?page=login",
        lambda page: (page.locator("#email"), page.locator("#password")),
        "Log in",
        f"{CLASSIFIEDS}/index.php?page=user&action=items",
        "My listings",
    ),
}


def log_in(context: BrowserContext, site: str) -> None:
    login, page = LOGINS[site], context.new_page()
    page.goto(login.form_url)
    for field, value in zip(login.fields(page), ("username", "password"), strict=True):
        field.fill(ACCOUNTS[site][value])
    with page.expect_navigation(wait_until="domcontentloaded"):
        page.get_by_role("button", name=login.button).click()
    page.close()
    if not is_logged_in(context, site):
        raise SiteError(f"the {site} site refused the benchmark's account; restore the site from its image")


def is_logged_in(context: BrowserContext, site: str) -> bool:
    # This request is made outside the browser and its fence, so it follows no redirect.
    response = context.request.get(LOGINS[site].private_url, max_redirects=0)
    return response.status == 200 and LOGINS[site].keyword.encode() in response.body()
