// The slider fetches the page of its version and swaps in the parts that differ. One request runs at a time.
// The page works without this, by the form's own button.
const slider = document.getElementById("version");
let loading = false;

async function showVersion() {
  if (loading) return;
  loading = true;
  const version = slider.value;
  const url = `${slider.form.action}?${new URLSearchParams(new FormData(slider.form))}`;
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) part.replaceWith(page.getElementById(part.id));
    slider.max = page.getElementById("version").max;
    history.replaceState(null, "", url);
  } catch {
    location.assign(url); // which shows what went wrong
    return;
  } finally {
    loading = false;
  }
  if (slider.value !== version) showVersion();
}

slider?.addEventListener("input", showVersion);
