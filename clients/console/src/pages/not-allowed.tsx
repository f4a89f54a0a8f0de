import { EmptyState } from "../widgets/basics.js";

export function NotAllowed() {
  return (
    <div class="card">
      <EmptyState icon="key" title="This page is not available">
        <p>There is no such page, or your sign-in may not use it.</p>
      </EmptyState>
    </div>
  );
}
