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
STEP_S = 0.2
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
        self.sent = []
        service.on_send = self.sent.append

    async def load_plan(self):
        await self.service.do("load-plan", plan=self.plan.model_dump())

    async def frame(self, turn_deg=0.0, mv_on=False):
        self.time_s += STEP_S
        self.angle_deg += turn_deg
        frame = self.scene.grab(self.time_s, self.angle_deg, acquisition=self.acquisition, mv_on=mv_on)
        if self.service.scene_clock:
            await self.service.wait_until(self.time_s)
        result = (await self.service.show(frame)).result
        self.holds.add(result.hold)
        self.faults |= result.faults
        if result.hold is Hold.NONE:
            error_mm = np.linalg.norm(result.belief.position_mm - self.scene.displacement_mm(self.time_s))
            self.permitted_errors_mm.append(error_mm)
        return result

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

    def assert_treated_accurately(self):
        assert np.percentile(self.permitted_errors_mm, 95) < 2
        assert max(self.permitted_errors_mm) < 4
