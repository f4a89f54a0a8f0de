// Every path gets index.html, so the app can route in the browser.
document.querySelector("#page").textContent = `You are at ${location.pathname}`;
