"""A treatment room for the unpaced service."""

from pathlib import Path

import numpy as np

from kvtrack.config import SiteConfig
from kvtrack.plan import Plan
from kvtrack.safety.faults import Fault
from kvtrack.safety.result import Hold
from kvtrack.settings import load
from kvtrack_drivers.simulator.scene import Scene
from kvtrack_drivers.simulator.settings import SceneSettings

PLANS = Path(__file__).parents[2] / "config/plans"
STEP_S, SAMPLE_S = 0.2, 0.1
CBCT_DEG_S, ARC_DEG_S = 6.0, 2.0


def site(folder, **more):
    return SiteConfig.model_validate(
        {
            "mode": "phantom",
            "imager": {},
            "outputs": [{}],
            "record": {"directory": folder},
            "timing": {"budget_ms": 500},
        }
        | more
    )


class Room:
    """One patient on the couch, and a therapist who does what status says."""

    def __init__(self, service, plan_name, machine="elekta-xvi", **scene):
        self.service, self.plan = service, load(Plan, PLANS / f"{plan_name}.yaml")
        pixels = 200 if machine == "elekta-xvi" else 400
        settings = {"machine": machine, "columns": pixels, "rows": pixels, "plan_error_mm": 0.3} | scene
        self.scene = Scene(SceneSettings.model_validate(settings), self.plan)
        self.time_s, self.angle_deg, self.acquisition = 0.0, 0.0, 0
        self.holds, self.faults, self.permitted_errors_mm = set(), Fault(0), []
        self.sent, self._began_s, self._samples = [], service.now_s, 0
        service.on_send = self._hear

    def _hear(self, message):
        result = message.result
        self.sent.append(message)
        if message.measured:
            self.holds.add(result.hold)
            self.faults |= result.faults
        if result.hold is Hold.NONE:
            error_mm = np.linalg.norm(result.belief.position_mm - self.scene.displacement_mm(result.time_s))
            self.permitted_errors_mm.append(error_mm)

    async def load_plan(self):
        await self.service.do("load-plan", plan=self.plan.model_dump())

    async def wait(self, seconds):
        """The breathing sensor, if there is one, runs all the time."""
        self.time_s += seconds
        if not self.service.scene_clock:
            return
        while self.scene.settings.breathing_signal and (sample_s := (self._samples + 0.3) * SAMPLE_S) < self.time_s:
            self._samples += 1
            await self.service.wait_until(self._began_s + sample_s)
            await self.service.show(self.scene.breathing(sample_s))
        await self.service.wait_until(self._began_s + self.time_s)

    async def frame(self, turn_deg=0.0, mv_on=False):
        await self.wait(STEP_S)
        self.angle_deg += turn_deg
        frame = self.scene.grab(self.time_s, self.angle_deg, acquisition=self.acquisition, mv_on=mv_on)
        return (await self.service.show(frame)).result

    async def kv_only(self, seconds, speed_deg_s=CBCT_DEG_S):
        return [await self.frame(speed_deg_s * STEP_S) for _ in range(round(seconds / STEP_S))]

    def pause(self, seconds):
        self.time_s += seconds
        self.acquisition += 1

    async def recentre(self, times=1):
        """Types the suggested shift, and moves the couch by `times` that."""
        shift = self.service.status()["fraction"]["suggested_shift"]
        self.scene.move_couch(self.time_s, times * np.array(shift["shift_mm"]))
        await self.service.do("couch", relative=True, **{key: shift[key] for key in ("vrt_cm", "lng_cm", "lat_cm")})

    async def treat(self, arc_deg):
        """Delivers an arc. While the beam is held, only a kV-only step that status asks for turns the gantry."""
        direction, left_deg, held_s, result = np.sign(arc_deg), abs(arc_deg), 0.0, await self.frame()
        while left_deg > 0:
            if result.hold is Hold.NONE:
                left_deg, held_s = left_deg - ARC_DEG_S * STEP_S, 0.0
                result = await self.frame(direction * ARC_DEG_S * STEP_S, mv_on=True)
                continue
            held_s += STEP_S
            assert held_s < 60, self.service.status()
            if result.hold is Hold.AWAITING_RESUME:
                await self.service.do("resume")
            needs_arc = result.hold is Hold.UNCERTAIN or self.service.status()["fraction"]["arc_needed_deg"] > 0
            result = await self.frame(needs_arc * direction * CBCT_DEG_S * STEP_S)

    async def treat_triggered(self, arc_deg):
        """Likewise with a kV frame at the plan's interval. Gives the share of the time that the beam was permitted."""
        steps, permitted, every = 0, 0, round(self.plan.imaging.kv_interval_s / STEP_S)
        while permitted * ARC_DEG_S * STEP_S < arc_deg:
            await (self.wait(STEP_S) if steps % every else self.frame(mv_on=True))
            steps, hold = steps + 1, self.service.last.result.hold
            assert steps * STEP_S < 60 + 3 * arc_deg / ARC_DEG_S, self.service.status()
            if hold is Hold.AWAITING_RESUME:
                await self.service.do("resume")
            elif hold is Hold.NONE:
                permitted, self.angle_deg = permitted + 1, self.angle_deg + ARC_DEG_S * STEP_S
        return permitted / steps

    def assert_treated_accurately(self):
        assert np.percentile(self.permitted_errors_mm, 95) < 2
        assert max(self.permitted_errors_mm) < 4
