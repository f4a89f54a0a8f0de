import { AppList } from "../list/app-list.js";
import { useTitle } from "../router.js";
import { EmptyState } from "../widgets/basics.js";

export function HomePage({ section }: { section: string }) {
  useTitle(section || "Apps");
  return (
    <>
      <header class="page-head">
        <h1>Apps</h1>
      </header>
      <div class="columns">
        <AppList whenEmpty={<EmptyState icon="upload" title="Publish your first app" />} />
      </div>
    </>
  );
}
