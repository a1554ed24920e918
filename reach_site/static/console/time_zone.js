// Tells the server the browser's time zone, which becomes that of a person who has none yet.
{
  const cookie = `reach_time_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
  const isSet = () => document.cookie.split("; ").includes(cookie);
  if (!isSet()) {
    document.cookie = `${cookie}; path=/; samesite=lax${location.protocol === "https:" ? "; secure" : ""}`;
    // Someone who came straight from their sign-on provider has seen no page of ours before this one.
    if ("wanted" in document.currentScript.dataset && isSet()) location.reload();
  }
}
