// The data that the profiler embeds in the page. `profiler/src/document/explorer.rs` describes each field.

export interface Explorer {
  span: Span;
  cpus: number;
  marks: Mark[];
  episodes: Episode[];
  threads: Threads | null;
  latency: Heatmaps | null;
  softirqs: Heatmaps | null;
  stacks: Stacks | null;
}

export interface Span {
  start_ms: number;
  end_ms: number;
}

export interface Mark {
  at_ms: number;
  kind: string;
  text: string;
}

export interface Episode extends Span {
  cause: string;
}

export interface Threads {
  dimensions: Dimension[];
  blockers: Label[];
  steps: Step[];
  samples: number[][];
  periods: Period[];
  notes: string[];
}

export interface Dimension {
  name: string;
  labels: Label[];
}

export interface Label {
  key: string | null;
  title: string;
  detail?: string;
  colour?: string;
}

export interface Step {
  parent: number | null;
  blocker: number;
  text: string;
  query: number;
}

export interface Period extends Span {
  covered_us: number;
  times: [sample: number, us: number][];
}

export interface Heatmaps {
  columns: HeatColumn[];
  maps: Heatmap[];
  notes: string[];
}

export interface HeatColumn extends Span {
  traced_us: number;
}

export interface Heatmap {
  title: string;
  rows: [label: string, description: string][];
  cells: number[][];
}

export interface Stacks {
  modes: FlameMode[];
  first_mode: string;
  idle_flag: number;
  shades: [meaning: string, rgb: number[]][];
  frames: [name: string, shade: number][];
  nodes: [parent: number, frame: number][];
  waits: string[];
  queries: string[];
  stacks: [node: number, flags: number, wait: number, query: number][];
  columns: StackColumn[];
  notes: string[];
}

export interface FlameMode {
  name: string;
  title: string;
  flag: number;
  needs_tracing: boolean;
}

export interface StackColumn extends HeatColumn {
  times: [stack: number, us: number][];
}
