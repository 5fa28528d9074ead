// A tabular Q-learner in a maze, with hosted replay and plain tensors. It first learns alone and is recorded as a
// teacher. Then a new learner is taught by that recording.
//
//   zpdrl serve &
//   npm ci && node learner.js --registry 127.0.0.1:50051
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { connect, fromTensors, toTensors } from "./registry.js";

const { values: options } = parseArgs({
  options: {
    registry: { type: "string", default: "127.0.0.1:50051" },
    protos: { type: "string", default: fileURLToPath(new URL("../../proto", import.meta.url)) },
    seed: { type: "string", default: "0" },
    name: { type: "string", default: "maze" },
  },
});
const registry = connect(options.registry, options.protos);

const MAZE = [
  "#########",
  "#S..#...#",
  "#.#.#.#.#",
  "#.#...#.#",
  "#.#####.#",
  "#...#G..#",
  "#########",
];
const CELLS = MAZE.join("");
const MOVES = [-MAZE[0].length, 1, MAZE[0].length, -1];
const START = CELLS.indexOf("S");
const TIME_LIMIT = 200;
const discrete = (n) => [{ dtype: "int64", low: [0], high: [n - 1] }];
const environment = { id: "Maze", game: "maze", observation: discrete(CELLS.length), action: discrete(MOVES.length) };

// The sync period too, so that no round passes a sync check.
const ROUND = 50;

function move(cell, action) {
  const next = CELLS[cell + MOVES[action]] === "#" ? cell : cell + MOVES[action];
  const terminated = CELLS[next] === "G";
  return { next, reward: terminated ? 1 : 0, terminated };
}

// Math.random takes no seed, so this is Park and Miller's generator.
let state = 1 + Number(options.seed);
const random = () => (state = (state * 48271) % 2147483647) / 2147483647;
const pick = (choices) => choices[Math.floor(random() * choices.length)];
const ACTIONS = [...MOVES.keys()];
const greedy = (values) => pick(ACTIONS.filter((action) => values[action] === Math.max(...values)));

// The score of an episode without exploration. A score is minus the episode's length.
function evaluate(q) {
  let score = 0;
  for (let cell = START; CELLS[cell] !== "G" && score > -TIME_LIMIT; score--) cell = move(cell, greedy(q[cell])).next;
  return score;
}

// Yields the steps of one round after another, and the episodes that ended in each.
function* explore(q) {
  let [cell, length] = [START, 0];
  for (let offset = 0; ; offset += ROUND) {
    const [taken, episodes] = [[], []];
    for (let step = offset; step < offset + ROUND; step++) {
      const action = random() < 0.1 ? pick(ACTIONS) : greedy(q[cell]);
      const { next, reward, terminated } = move(cell, action);
      const truncated = ++length === TIME_LIMIT;
      taken.push({ cell, action, reward, next, terminated, truncated });
      cell = next;
      if (terminated || truncated) {
        episodes.push({ step, score: -length });
        [cell, length] = [START, 0];
      }
    }
    const column = (key) => taken.map((step) => step[key]);
    const steps = {
      obs: toTensors(column("cell")),
      action: toTensors(column("action")),
      reward: column("reward"),
      nextObs: toTensors(column("next")),
      terminated: column("terminated"),
      truncated: column("truncated"),
    };
    yield { offset, steps, episodes };
  }
}

function learn(q, target, rows) {
  const [cells, actions, nextCells] = [rows.obs, rows.action, rows.nextObs].map(fromTensors);
  cells.forEach((cell, row) => {
    const [values, action] = [q[cell], actions[row]];
    const tdTarget = rows.reward[row] + rows.discount[row] * Math.max(...target[nextCells[row]]);
    values[action] += 0.5 * (tdTarget - values[action]);
    // A gradient step on the margin loss, for the teacher's rows only. The margin is small, as these values are.
    const rival = greedy(values.map((value, other) => value + (other === action ? 0 : 0.01)));
    if (rows.isTeacher[row]) {
      values[rival] -= 0.002;
      values[action] += 0.002;
    }
  });
}

// Returns the evaluation score after each round.
async function train({ rounds, teacher = "", recording }) {
  const settings = { replay: "REPLAY_HOSTED", sync: `fixed:${ROUND}` };
  const { lesson } = await registry.OpenLesson({ teacher, environment, settings });
  const q = Array.from(CELLS, () => MOVES.map(() => 0));
  let target = structuredClone(q);
  const scores = [];
  for (const { offset, steps, episodes } of explore(q)) {
    await registry.AppendSteps({ recording: lesson.replayId, offset, steps });
    if (recording) await registry.AppendSteps({ recording, offset, steps, episodes });
    const { sync } = await registry.ReportRewards({ lesson: lesson.id, offset, rewards: steps.reward, episodes });
    if (sync) target = structuredClone(q);
    for await (const { parts } of registry.SampleBatches({ lesson: lesson.id, batchSize: 64, count: 8 })) {
      for (const { rows } of parts) learn(q, target, rows);
    }
    if (scores.push(evaluate(q)) === rounds) break;
  }
  await registry.CloseLesson({ lesson: lesson.id });
  return scores;
}

function report(label, scores) {
  const steps = ROUND * (1 + scores.indexOf(scores.at(-1)));
  console.log(`${label}: score ${scores.at(-1)}, first reached at step ${steps}`);
}

const { recording } = await registry.CreateRecording({ name: options.name, environment, snapshotEvery: 400 });
report("alone", await train({ rounds: 200, recording: recording.id }));
await registry.FinishRecording({ recording: recording.id });
report("taught", await train({ rounds: 30, teacher: options.name }));
