// The entry point.

import "./styles/theme.css";
import "./styles/widgets.css";
import "./styles/frame.css";
import "./styles/deployments.css";
import "./styles/sections.css";

import { render } from "preact";
import { hasUnansweredChange } from "./changes/changes.js";
import { Shell } from "./pages/shell.js";
import { hasUnsentFiles, resumeSavedIntents } from "./publishing/publisher.js";
import { startRouting } from "./router.js";
import { startSigningIn } from "./session/sign-in.js";

// Without this, the browser would leave the page to open a file that is dropped on it.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());
addEventListener("beforeunload", (event) => (hasUnsentFiles() || hasUnansweredChange()) && event.preventDefault());

startSigningIn();
startRouting();
resumeSavedIntents();
render(<Shell />, document.body);
