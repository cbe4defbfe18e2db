// Adds what only the browser knows: the part of the address after the `#`.

const signingIn = document.getElementById("signing-in");
if (location.pathname === "/sign-in") {
  const followLink = () => {
    const token = location.hash.slice(1);
    if (token.length < 32) return; // an anchor of this page
    history.replaceState(null, "", "/sign-in");
    signingIn.elements.token.value = token;
    signingIn.submit();
  };
  addEventListener("hashchange", followLink);
  followLink();
} else {
  signingIn.elements.next.value += location.hash;
}
