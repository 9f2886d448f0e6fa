// What every part of the page shares. Text from files only ever enters it as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const tag = (text, kind = "") => element("span", { className: `tag ${kind}` }, text);

export function showError(message) {
  byId("error").textContent = message;
  byId("error").hidden = !message;
}

export async function ask(path, body) {
  const options = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("`client review` has stopped. Start it again; earlier marks are saved.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function reviewer() {
  if (byId("reviewer").value.trim()) return byId("reviewer").value;
  throw new Error("Nothing was saved. Type your name at the top right first.");
}

export const saveMark = (slide, region, judgement) =>
  ask(`slides/${slide}/marks`, { region, judgement, reviewer: reviewer() });

export const undoMark = (id) => ask(`marks/${id}/undo`, { reviewer: reviewer() });

export const signature = (mark) => `${mark.reviewer}, ${new Date(mark.at).toLocaleString()}`;

export const isBenign = (mark) => !["tumour", "veto"].includes(mark.judgement);

let queue = Promise.resolve();
let failures = 0;

// Actions run one after the other, so a quick key acts on what the key before it led to.
// Those that were waiting behind a failure are dropped, since they would act on something else.
export function inTurn(action) {
  return (...values) => {
    const failuresBefore = failures;
    queue = queue.then(async () => {
      if (failures !== failuresBefore) return;
      try {
        showError("");
        await action(...values);
      } catch (error) {
        failures += 1;
        showError(error.message);
      }
    });
  };
}
