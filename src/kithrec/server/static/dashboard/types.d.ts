// The fields of the server's replies that the dashboard reads. /openapi.json describes them all.

declare global {
  /** Defined by vendor/chart.umd.min.js. */
  const Chart: typeof import("chart.js").Chart;
}

export interface ServerInfo {
  /** Whether the server has a store. */
  writes: boolean;
  people_search: boolean;
}

export interface ModelStatus {
  model: string;
  model_version: string;
  age_seconds: number;
  pending_rows: number;
  validation: { metric: string; value: number; baseline: number; description: string } | null;
  synthetic: boolean;
}

export interface EventCounts {
  days: { day: string; events: number }[];
}

export interface CatalogueCoverage {
  catalogue_items: number;
  listed_items: number;
  coverage: number;
  scenarios: Record<string, { listed_items: number; coverage: number }>;
}

export interface Item {
  item: string;
  title?: string | null;
  detail?: string;
}

export interface ListReply {
  items: (Item & { reason?: string | null })[];
  notes: string[];
}

export interface UserDetails {
  events: {
    item: string;
    kind: string;
    rating: number | null;
    time: number | null;
    received_at: number | null;
  }[];
  links: { friend: string }[];
}

export interface Column {
  column: string;
  kind: "number" | "date" | "text";
  values: string[] | null;
}

/** Operands or operators by column, and optionally nested filters under `any` or `all`. */
export type Where = Record<string, unknown>;
export type BoostRule = { boost: Where; factor: number };
export type PinRule = { pin: string | number; rank: number };
export type FatigueRule = { fatigue: { impressions: number; days: number } };
export type Rule = BoostRule | PinRule | FatigueRule;

export interface RuleSet {
  options: Record<string, unknown>;
  rules: Rule[];
}

export interface Scenario extends RuleSet {
  name: string;
  variants: Record<string, RuleSet & { share: number }>;
}

export interface VariantStats {
  users: number;
  requests: number;
  impressions: number;
  conversions: number;
  rate: number | null;
  member_conversion_share: number | null;
  days: { day: string; rate: number | null }[];
}

export interface ScenarioStats {
  since: number;
  confidence: number;
  variants: Record<string, VariantStats>;
  differences: {
    variant: string;
    baseline: string;
    difference: number;
    lower: number | null;
    upper: number | null;
  }[];
  verdict: { kind: string; text: string };
}
