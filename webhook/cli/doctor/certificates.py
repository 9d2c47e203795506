"""When a certificate counts as about to expire."""

from datetime import datetime, timedelta

from webhook.pki.certificate import Certificate

NOTICE = timedelta(days=14)


def expiry_problem(certificate: Certificate, now: datetime, is_renewed: bool) -> str | None:
    """One that something renews may well be short-lived, and is late only in the last quarter of its life."""
    notice = min(NOTICE, (certificate.not_after - certificate.not_before) / 4) if is_renewed else NOTICE
    return describe_expiry(certificate.not_after, now, notice)


def describe_expiry(moment: datetime, now: datetime, notice: timedelta = NOTICE) -> str | None:
    if moment - now >= notice:
        return None
    return f"{'expired' if moment < now else 'expires'} on {moment:%Y-%m-%d %H:%M} UTC"
