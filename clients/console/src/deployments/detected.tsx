// Shows what the build detected about the source. It says that near the start of its log: see detect/description.py.

const LINES_SEARCHED = 50;
const STEP = /^ {2}([a-z]+): +(.+)$/;

export function Detected({ lines }: { lines: readonly string[] }) {
  const head = lines.slice(0, LINES_SEARCHED);
  const start = head.findIndex((line) => /^Detected .+, from /.test(line));
  if (start < 0) return null;
  const following = head.slice(start + 1).map((line) => STEP.exec(line));
  const steps = following.includes(null) ? following.slice(0, following.indexOf(null)) : following;
  return (
    <details class="detected">
      <summary>{head[start]}</summary>
      <dl>
        {steps.map((step, index) => (
          <div key={index}>
            <dt>{step?.[1]}</dt>
            <dd>{step?.[2]}</dd>
          </div>
        ))}
      </dl>
    </details>
  );
}
