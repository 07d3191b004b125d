// Display text for the values that the server sends.
export const DISPLAY_NAMES = {
  no_nv: "No NV", past_nv: "Past NV", ambiguous: "Ambiguous", active_nv: "Active NV",
  urgent: "Urgent", review: "Review", ungradable: "Ungradable", no_pdr_found: "No PDR found", referable: "Referable, no PDR",
};
export const MODE_NAMES = { assisted: "with the model", blind: "blind", adjudicating: "adjudicating" };

// The flag of a row or result, except that referable retinopathy is set apart from "no PDR found".
export const getUrgency = ({ flag, is_referable: isReferable }) => (flag === "no_pdr_found" && isReferable ? "referable" : flag);
export const formatPercent = (fraction) => (fraction == null ? "" : `${Math.round(fraction * 100)}%`);
export const getFileName = (path) => path.split(/[\\/]/).pop();
export const joinParts = (...parts) => parts.filter(Boolean).join(" · ");
export const formatIdentity = (row) => joinParts(row.patient && `patient ${row.patient}`, row.eye, row.date);
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function formatDecision({ category, grade }) {
  return joinParts(DISPLAY_NAMES[category], grade != null && `grade ${grade}`);
}
